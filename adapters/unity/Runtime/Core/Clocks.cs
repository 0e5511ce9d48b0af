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
                    features[layout.RecentAt + name] += 1;
                    if (age == 0) features[layout.LastAt + name] = 1;
                }
            }
            for (int at = layout.RecentAt; at < layout.LastAt; at++) features[at] = (float)((double)features[at] / Layout.Remembered);
            for (int level = 0; level < layout.Levels; level++)
            {
                features[layout.ClocksAt + level] = (float)(ticksLeft[level] * (layout.TickMs / 1000.0));
            }
        }

        // Makes a mask in which held levels stay as they are, and returns how many are held.
        public int Hold(Layout layout, bool[] allowed, bool[] mask)
        {
            for (int level = layout.Levels - 1; level >= 0; level--)
            {
                if (ticksLeft[level] == 0) continue;
                int[] nodes = layout.Nodes[level];
                bool hasAny = false;
                for (int action = 0; action < mask.Length; action++)
                {
                    hasAny |= mask[action] = allowed[action] && nodes[action] == nodes[recent[0]];
                }
                if (hasAny) return level + 1;
            }
            Array.Copy(allowed, mask, mask.Length);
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
            Array.Copy(recent, 0, recent, 1, recent.Length - 1);
            recent[0] = action;
            count = Math.Min(count + 1, recent.Length);
        }
    }
}
