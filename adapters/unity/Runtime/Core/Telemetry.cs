// What is counted of each fight, and the line of JSON that it becomes.
using System;
using System.Collections.Generic;
using System.Linq;

namespace Tiltyard.Monsters
{
    public enum Outcome { Won, Died, Lost, Draw, Left }  // from the monster's side

    sealed class Tally
    {
        public static readonly string[] CauseNames = Enum.GetNames(typeof(Cause));

        public readonly double[] State;  // the sum over readable states
        public readonly long[] Intents, Causes = new long[CauseNames.Length];
        public string Release, Player;
        public long Serial, Ticks, Sighted, Violations;
        public double TotalMs, MostMs;

        public Tally(Layout layout)
        {
            State = new double[layout.Own.Count + layout.Entity.Count];
            Intents = new long[layout.Names.Length];
        }

        public unsafe void See(Layout layout, float[] features)
        {
            int own = layout.RecentAt - layout.OwnAt, count = layout.Present(features);
            fixed (float* seen = features)
            fixed (double* sums = State)
            {
                Add(seen + layout.OwnAt, own, 1, sums);
                for (int slot = 0; slot < count; slot++) Add(seen + slot * layout.Width + 1, layout.Width - 1, 1.0 / count, sums + own);
            }
            Sighted++;
        }

        static unsafe void Add(float* values, int count, double share, double* sums)
        {
            for (double* end = sums + count; sums < end; sums++, values++) *sums += share * *values;
        }
    }

    sealed class Scribe
    {
        readonly Layout layout;
        readonly string bundle, species;
        readonly string[] names;
        readonly double[] usual;
        readonly double[][] whitening;

        public Scribe(Bundle from, Layout layout)
        {
            this.layout = layout;
            bundle = from.Id;
            species = from.Monster["species"].Text;
            names = layout.Own.Concat(layout.Entity.Select(name => "entity." + name)).ToArray();
            usual = from.Monster["drift"]["mean"].Doubles;
            whitening = from.Monster["drift"]["whitening"].Items.Select(row => row.Doubles).ToArray();
            Refused.Unless(usual.Length == names.Length && whitening.All(row => row.Length == names.Length));
        }

        public string Line(Tally tally, double level, Outcome outcome, float? rating, string broken)
        {
            double seconds = tally.Ticks * layout.TickMs / 1000.0;
            double[] means = tally.State.Select(sum => sum / tally.Sighted).ToArray();
            var causes = Tally.CauseNames.Skip(1).Select(name => name.ToLowerInvariant());
            var fight = new Dictionary<string, string>
            {
                ["telemetry"] = "1",
                ["bundle"] = Json.Write(bundle),
                ["species"] = Json.Write(species),
                ["serial"] = Json.Write(tally.Serial, 15),
                ["level"] = Json.Write(level),
                ["outcome"] = Json.Write(outcome.ToString().ToLowerInvariant()),
                ["seconds"] = Json.Write(seconds),
                ["time_to_kill"] = outcome == Outcome.Won ? Json.Write(seconds) : "null",
                ["intent"] = Json.Write(layout.Names[Array.IndexOf(tally.Intents, tally.Intents.Max())]),
                ["decisions"] = Json.Write(tally.Ticks, 15),
                ["latency_ms"] = Json.Write(tally.TotalMs / Math.Max(tally.Ticks, 1), 4),
                ["most_latency_ms"] = Json.Write(tally.MostMs, 4),
                ["fallbacks"] = Json.Object(causes, tally.Causes.Skip(1).Select(count => Json.Write(count, 15))),
                ["violations"] = Json.Write(tally.Violations, 15),
                ["drift"] = tally.Sighted > 0 ? Json.Write(Drift(means), 5) : "null",
                ["state"] = tally.Sighted > 0 ? Json.Object(names, means.Select(mean => Json.Write(mean, 5))) : "null",
                ["release"] = Json.Write(tally.Release),
                ["player"] = Json.Write(tally.Player),
                ["rating"] = rating.HasValue && Layout.IsFinite(rating.Value) ? Json.Write(rating.Value, 6) : "null",
                ["broken"] = Json.Write(string.IsNullOrEmpty(broken) ? null : broken),
            };
            return Json.Object(fight.Keys, fight.Values);
        }

        double Drift(double[] means) =>
            Math.Sqrt(whitening.Sum(row => Math.Pow(row.Select((weight, at) => weight * (means[at] - usual[at])).Sum(), 2)));
    }
}
