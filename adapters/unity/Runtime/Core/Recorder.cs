// A fight as lines of JSON, from which the studio works out every decision again.
using System.Collections.Generic;
using System.Linq;

namespace Tiltyard.Monsters
{
    static class Recorder
    {
        // A state that could not be read has no `own`.
        public static string Tick(Monster monster, Npc npc, State state, int action)
        {
            Layout layout = monster.Layout;
            bool fits = state.Fits(layout.Own.Count, layout.Entity.Count);
            Dictionary<string, string> line = Begun(npc);
            line["bundle"] = Json.Write(monster.Id);
            line["level"] = Json.Write(1.0 * npc.Temper.Level / Difficulty.Full);
            line["own"] = Numbers(state.Own, fits ? layout.Own.Count : 0);
            line["entities"] = Numbers(state.Entities, fits ? state.EntityCount * layout.Entity.Count : 0);
            line["legal"] = Listed(layout.Actions.Select((_, at) => state.Legal == null || state.Legal[at] ? "1" : "0"));
            line["action"] = Json.Write(action);
            return Json.Object(line.Keys, line.Values);
        }

        public static string Ending(Npc npc, Outcome outcome)
        {
            Dictionary<string, string> line = Begun(npc);
            line["outcome"] = Json.Write(outcome.ToString().ToLowerInvariant());
            return Json.Object(line.Keys, line.Values);
        }

        static Dictionary<string, string> Begun(Npc npc) =>
            new Dictionary<string, string> { ["recording"] = "1", ["fight"] = Json.Write(npc.Tally.Serial, 15) };

        // Nine digits give any float back.
        static string Numbers(float[] values, int count) =>
            Listed(Enumerable.Range(0, count).Select(at => Layout.IsFinite(values[at]) ? Json.Write(values[at], 9) : "null"));

        static string Listed(IEnumerable<string> items) => "[" + string.Join(", ", items) + "]";
    }
}
