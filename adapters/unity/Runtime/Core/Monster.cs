// One bundle's monster: from a raw state to an action, for any NPC.
using System;
using System.Diagnostics;
using System.Linq;

namespace Tiltyard.Monsters
{
    public sealed class Remote
    {
        // Posts the request to /v1/act of `tiltyard serve`, and returns null if no reply comes in time.
        public Func<string, double, string> Transport;
        public double DeadlineMs = 20;
        public string Family;
    }

    sealed class Npc
    {
        public readonly Clocks Clocks = new Clocks();
        public Temper Temper;
        public Tally Tally;
        public float[] Thought;
        public int Number;
        public bool IsRemote;
    }

    sealed class Monster
    {
        public readonly string Id;
        public readonly Layout Layout;
        public readonly Difficulty Difficulty;
        public readonly Scribe Scribe;
        public double WaitedMs;  // Waits for remote bosses have a deadline of their own.
        readonly Senses senses;
        readonly Rules rules;
        readonly Network network;
        readonly int[] script;  // It ends with every action, so that one is always found.
        readonly float[] features;
        readonly ActionSet allowed, mask;

        public Monster(Bundle bundle)
        {
            Id = bundle.Id;
            Layout = new Layout(bundle.Monster);
            Difficulty = new Difficulty(bundle.Monster, Layout);
            Scribe = new Scribe(bundle, Layout);
            senses = new Senses(bundle.Monster, Layout);
            rules = new Rules(bundle.Monster, Layout);
            network = new Network(bundle.Monster, Layout, bundle.Weights);
            script = Layout.Below(bundle.Monster["fallback"].Wholes, Layout.Actions.Count).Concat(Enumerable.Range(0, Layout.Actions.Count)).ToArray();
            features = new float[Layout.FeatureCount];
            allowed = new ActionSet(Layout.Actions.Count);
            mask = new ActionSet(Layout.Actions.Count);
        }

        public float[] NewThought() => new float[network.ThoughtSize];

        public static double MillisecondsSince(long then) => (Stopwatch.GetTimestamp() - then) * 1000.0 / Stopwatch.Frequency;

        // With no `npc`, the script acts. Flags that do not fit leave no action, since any might be illegal.
        public int Decide(Npc npc, ref State state, bool isLate, Remote remote, out Cause cause)
        {
            cause = state.Legal == null || state.Legal.Length == Layout.Actions.Count ? Cause.None : Cause.Missing;
            if (cause != Cause.None || !allowed.Read(state.Legal)) return MonsterRuntime.NoAction;
            Array.Clear(features, 0, features.Length);
            cause = npc == null ? Cause.Missing : senses.Sense(ref state, features);
            bool isBlind = cause == Cause.Missing || cause == Cause.Nan;
            npc?.Clocks.Recall(Layout, features);
            rules.Apply(features, isBlind, allowed);
            if (npc == null) return Scripted();
            Difficulty.HoldBack(ref npc.Temper, allowed);

            int action = MonsterRuntime.NoAction, kept = 0;
            if (cause == Cause.None && Difficulty.Reacts(ref npc.Temper))
            {
                if (isLate) cause = Cause.Deadline;
                else network.Think(features, npc.Thought);
            }
            if (cause == Cause.None)
            {
                kept = npc.Clocks.Hold(Layout, allowed, mask);
                action = network.Choose(npc.Thought, features, mask);
                if (!mask.Has(action)) cause = Cause.Invalid;
            }
            if (cause != Cause.None)
            {
                action = Scripted();
                kept = npc.Temper.Wait = 0;
            }
            else if (npc.IsRemote && remote?.Transport != null)
            {
                int theirs = Ask(remote);
                if (mask.Has(theirs)) action = theirs;
                else cause = Cause.Remote;
            }

            npc.Clocks.Tick(Layout, action, kept);
            npc.Tally.Ticks++;
            npc.Tally.Causes[(int)cause]++;
            npc.Tally.Intents[Layout.Paths[action][0]]++;
            if (!isBlind && rules.AreBrokenBy(action)) npc.Tally.Violations++;
            if (!isBlind) npc.Tally.See(Layout, features);
            return action;
        }

        int Scripted()
        {
            int at = 0;
            while (!allowed.Has(script[at])) at++;
            return script[at];
        }

        int Ask(Remote remote)
        {
            long began = Stopwatch.GetTimestamp();
            string request = Json.Object(new[] { "observations", "action_masks", "family" }, new[]
            {
                "[[" + string.Join(",", features.Select(value => Json.Write(value))) + "]]",
                "[[" + string.Join(",", Layout.Actions.Select((_, action) => mask.Has(action) ? "1" : "0")) + "]]",
                Json.Write(remote.Family),
            });
            string reply;
            try { reply = remote.Transport(request, remote.DeadlineMs); }
            catch (Exception) { return MonsterRuntime.NoAction; }  // This counts as a late reply.
            finally { WaitedMs += MillisecondsSince(began); }
            if (MillisecondsSince(began) > remote.DeadlineMs) return MonsterRuntime.NoAction;
            int[] actions = Json.Parse(reply)["actions"].Wholes;
            return actions.Length == 1 ? actions[0] : MonsterRuntime.NoAction;
        }
    }
}
