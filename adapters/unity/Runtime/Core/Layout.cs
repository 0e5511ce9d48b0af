// Where each feature lies, and the tree of actions.
using System.Collections.Generic;
using System.Linq;

namespace Tiltyard.Monsters
{
    public sealed class Layout
    {
        internal const int Slots = 8, Remembered = 10;

        // The names of a state's features and of the actions, in order.
        public readonly IReadOnlyList<string> Own, Entity, Actions;
        public readonly int TickMs;

        internal readonly string Id;
        internal readonly string[] Names;
        internal readonly int[][] Paths;  // each action's names
        internal readonly int[][] Nodes;  // for each level, each action's node
        internal readonly int[] Holds;    // in ticks, for each node above the last level
        internal readonly ActionSet[] Branches;  // the actions below each of those nodes
        internal readonly int Levels, Width, NodeCount, OwnAt, RecentAt, LastAt, ClocksAt, ScoresAt, FeatureCount;

        // Each part checks that all is in range, so that no later step need look.
        internal Layout(Json monster)
        {
            Id = monster["layout"].Text;
            Own = monster["own"].Texts;
            Entity = monster["entity"].Texts;
            Actions = monster["outline"]["actions"].Texts;
            Names = monster["names"].Texts;
            Holds = monster["holds"].Wholes;
            TickMs = monster["tick_ms"].Whole;
            Paths = monster["paths"].Items.Select(path => path.Wholes).ToArray();
            Levels = monster["nodes"][0].Items.Count - 1;  // the levels that are held
            Nodes = Enumerable.Range(0, Levels + 1)
                .Select(level => monster["nodes"].Items.Select(nodes => nodes[level].Whole).ToArray()).ToArray();
            NodeCount = Holds.Length + Actions.Count;
            Refused.Unless(Levels >= 0 && Levels <= 2 && Holds.All(hold => hold > 0));
            Refused.Unless(Paths.Length == Actions.Count && Nodes[0].Length == Actions.Count);
            foreach (int[] path in Paths) Refused.Unless(Below(path, Names.Length).Length > 0);
            for (int level = 0; level <= Levels; level++) Below(Nodes[level], level < Levels ? Holds.Length : NodeCount);
            Branches = Enumerable.Range(0, Holds.Length)
                .Select(node => SetOf(Enumerable.Range(0, Actions.Count).Where(action => Nodes.Take(Levels).Any(nodes => nodes[action] == node))))
                .ToArray();
            Width = 1 + Entity.Count;
            OwnAt = Slots * Width;
            RecentAt = OwnAt + Own.Count;
            LastAt = RecentAt + Names.Length;
            ClocksAt = LastAt + Names.Length;
            ScoresAt = ClocksAt + Levels;
            FeatureCount = ScoresAt + Names.Length;
        }

        internal static int[] Below(int[] places, int end)
        {
            Refused.Unless(places.All(one => one >= 0 && one < end));
            return places;
        }

        internal ActionSet SetOf(IEnumerable<int> actions) => new ActionSet(Actions.Count, Below(actions.ToArray(), Actions.Count));

        internal int Present(float[] features)
        {
            int count = 0;
            while (count < Slots && features[count * Width] > 0) count++;
            return count;
        }

        internal static bool IsFinite(double value) => value >= double.MinValue && value <= double.MaxValue;
    }
}
