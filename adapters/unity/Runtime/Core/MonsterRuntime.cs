// Runs a bundle's monsters in a game. C# 7, with nothing of Unity's. docs/engines.md has the manual.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;

namespace Tiltyard.Monsters
{
    // One thread at a time may call it.
    public sealed class MonsterRuntime
    {
        public const int NoAction = -1;
        const int Rows = 1 << 20, Births = 1 << 11;  // A reused row gets a new NPC number.
        const string KeyForm = "the 64 hex digits that `tiltyard bundle check` prints";

        public string TrustedKey;  // as `tiltyard bundle check` prints it
        public bool AnySigner;     // With no key, Load takes anybody's bundle. Follow never does.
        public double DeadlineMs;  // This limits a whole call of Decide. 0 means no limit.
        public Remote Remote;
        public Action<string> Telemetry;
        public Action<string> Recording;  // a line for each decision, for the studio

        readonly List<Npc> npcs = new List<Npc> { null };  // No NPC has row 0.
        readonly Stack<int> free = new Stack<int>();
        readonly long[] causes = new long[Tally.CauseNames.Length];
        Monster monster;
        string signer, label = "";
        string follower;  // the player for whom a release is followed
        int serial;

        // Both are null until a bundle is loaded.
        public string Id => monster?.Id;
        public Layout Layout => monster?.Layout;

        public long Fallbacks(Cause cause) => causes[(int)cause];

        public static Files Folder(string path) => name => Bundle.ReadFile(Path.Combine(path, name));

        // Loads a bundle, under which running fights go on. Returns null, or why it is refused.
        public string Load(Files files)
        {
            try
            {
                string key = CheckedKey();
                Refused.Unless(
                    key != "" || AnySigner,
                    $"Loading a bundle needs a trusted key: {KeyForm}. To take a bundle from anybody, allow any signer.");
                Take(new Bundle(files, key));
            }
            catch (Refused refusal) { return refusal.Message; }
            label = "";
            follower = null;
            return null;
        }

        // Loads the bundle that a release gives this player, unless that is the one loaded.
        public string Follow(Files channel, string player)
        {
            Json release = Json.Parse(channel("release.json"));
            try
            {
                string key = CheckedKey();
                Refused.Unless(key != "", $"Following a release needs a trusted key: {KeyForm}.");
                Refused.Unless(
                    Bundle.IsPlayerId(player),
                    $"Following a release needs the player's own id. All players with the id '{player}' would get the same bundle.");
                string id = Bundle.ArmOf(release, player);
                if (id != Id || signer != key)
                {
                    var bundle = new Bundle(name => channel("bundles/" + id + "/" + name), key);
                    Refused.Unless(bundle.Id == id, "It is not the bundle that was released.");
                    Take(bundle);
                }
            }
            catch (Refused refusal) { return refusal.Message; }
            label = release["label"].Text;
            follower = player;
            return null;
        }

        // Adds an NPC, and returns its number, or 0 with no bundle. It fights at `level`, from 0 to 1,
        // or else at the level that suits the player, or else at its best.
        public int Begin(Player player = null, float? level = null, bool isRemote = false)
        {
            if (monster == null) return 0;
            var npc = new Npc { Tally = new Tally(Layout), Thought = monster.NewThought(), IsRemote = isRemote };
            npc.Clocks.Begin(serial);
            npc.Tally.Serial = serial;
            npc.Tally.Release = label;
            string known = Bundle.IsPlayerId(player?.Id) ? player.Id : follower;
            npc.Tally.Player = known == null ? null : Bundle.Sha256(known).Substring(0, 16);
            npc.Temper.Level = player == null ? Difficulty.Full : monster.Difficulty.Level(player);
            if (level.HasValue && Layout.IsFinite(level.Value))
            {
                npc.Temper.Level = (int)(Math.Min(Math.Max(level.Value, 0.0), 1) * Difficulty.Full + 0.5);
            }
            if (free.Count == 0)
            {
                free.Push(npcs.Count);
                npcs.Add(null);
            }
            npcs[free.Peek()] = npc;
            npc.Number = serial % Births * Rows + free.Pop();
            serial = (serial + 1) % (1 << 30);
            return npc.Number;
        }

        // Decides for the first `count` NPCs. Each action is legal, or NoAction where none is. It
        // allocates nothing unless one of them is remote, or it is recording.
        public void Decide(State[] states, int count, int[] actions)
        {
            long began = BeginCall();
            count = Math.Min(count, Math.Min(states.Length, actions.Length));
            for (int at = 0; at < count; at++) actions[at] = Decide(ref states[at], began);
            double taken = Monster.MillisecondsSince(began);
            for (int at = 0; at < count; at++) Time(states[at].Npc, taken);
            // This comes last, so that a slow sink makes no NPC miss the deadline.
            for (int at = 0; Recording != null && at < count; at++) WriteTick(ref states[at], actions[at]);
        }

        public int Decide(State state)
        {
            long began = BeginCall();
            int action = Decide(ref state, began);
            Time(state.Npc, Monster.MillisecondsSince(began));
            if (Recording != null) WriteTick(ref state, action);
            return action;
        }

        // `rating` is the player's, and `broken` names an invariant of the game's own that this fight broke.
        public void End(int number, Outcome outcome, float? rating = null, string broken = null)
        {
            Npc npc = Find(number);
            if (npc == null) return;
            npcs[number % Rows] = null;
            free.Push(number % Rows);
            Telemetry?.Invoke(monster.Scribe.Line(npc.Tally, 1.0 * npc.Temper.Level / Difficulty.Full, outcome, rating, broken));
            Recording?.Invoke(Recorder.Ending(npc, outcome));
        }

        // Updates a player's skill. Call it once for each fight, however many NPCs were in it.
        public void Record(Player player, bool won) => monster?.Difficulty.Record(player, won);

        // Returns the trusted key as a bundle names it, or "" where there is none.
        string CheckedKey()
        {
            string key = Bundle.Normalised(TrustedKey);
            Refused.Unless(key == "" || Bundle.IsKeyName(key), $"The trusted key is not {KeyForm}.");
            return key;
        }

        Npc Find(int number) =>
            number > 0 && number % Rows < npcs.Count && npcs[number % Rows]?.Number == number ? npcs[number % Rows] : null;

        long BeginCall()
        {
            if (monster != null) monster.WaitedMs = 0;
            return Stopwatch.GetTimestamp();
        }

        int Decide(ref State state, long began)
        {
            bool isLate = DeadlineMs > 0 && Monster.MillisecondsSince(began) - monster?.WaitedMs > DeadlineMs;
            Cause cause = Cause.Missing;
            int action = monster == null ? NoAction : monster.Decide(Find(state.Npc), ref state, isLate, Remote, out cause);
            causes[(int)cause]++;
            return action;
        }

        void Time(int number, double milliseconds)
        {
            Tally tally = Find(number)?.Tally;
            if (tally == null) return;
            tally.TotalMs += milliseconds;
            tally.MostMs = Math.Max(tally.MostMs, milliseconds);
        }

        void WriteTick(ref State state, int action)
        {
            Npc npc = Find(state.Npc);
            if (npc != null && action != NoAction) Recording(Recorder.Tick(monster, npc, state, action));
        }

        void Take(Bundle bundle)
        {
            var next = new Monster(bundle);
            bool isIdle = free.Count + 1 == npcs.Count;
            Refused.Unless(isIdle || next.Layout.Id == Layout.Id, "It has other features or actions. End every fight first.");
            foreach (Npc npc in npcs)
            {
                if (npc == null) continue;
                npc.Thought = next.NewThought();
                npc.Temper.Wait = 0;     // Its last output came from the old network.
                npc.Tally.Release = "";  // A fight under two bundles is evidence of neither.
            }
            monster = next;
            signer = bundle.Signer;
        }
    }
}
