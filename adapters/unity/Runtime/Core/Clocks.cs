// One NPC's past, and which levels of its action are due to be chosen again.
using System;

namespace Tiltyard.Monsters
{
    sealed class Clocks
    {
        readonly int[] recent = new int[Layout.Remembered], ticksLeft = new int[2];
        int count, serial;

        // An NPC's first holds are cut short by `born`, which staggers a crowd's choices.
        public void Begin(int born)
        {
            serial = born;
            count = ticksLeft[0] = ticksLeft[1] = 0;
        }

        public void Recall(Layout layout, float[] features)
        {
            for (int age = 0; age < count; age++)
            {
                foreach (int name in layout.Paths[recent[age]])
                {
                    int at = layout.RecentAt + name;
                    int times = (int)(features[at] * Layout.Remembered + 0.5f) + 1;
                    features[at] = (float)(times * (1.0 / Layout.Remembered));  // Doubles round as in training.
                    if (age == 0) features[layout.LastAt + name] = 1;
                }
            }
            for (int level = 0; level < layout.Levels; level++)
            {
                features[layout.ClocksAt + level] = (float)(ticksLeft[level] * (layout.TickMs / 1000.0));
            }
        }

        // Makes a mask in which held levels stay as they are, and returns how many are held.
        public int Hold(Layout layout, ActionSet allowed, ActionSet mask)
        {
            allowed.CopyTo(mask);
            for (int level = layout.Levels - 1; level >= 0; level--)
            {
                if (ticksLeft[level] > 0 && mask.Keep(layout.Branches[layout.Nodes[level][recent[0]]])) return level + 1;
            }
            return 0;
        }

        public void Tick(Layout layout, int action, int kept)
        {
            for (int level = 0; level < layout.Levels; level++)
            {
                int hold = layout.Holds[layout.Nodes[level][action]];
                int left = level < kept ? ticksLeft[level] : hold - (count > 0 ? 0 : serial % hold);
                ticksLeft[level] = Math.Max(left - 1, 0);
            }
            for (int age = recent.Length - 1; age > 0; age--) recent[age] = recent[age - 1];
            recent[0] = action;
            count = Math.Min(count + 1, recent.Length);
        }
    }
}
