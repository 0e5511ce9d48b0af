// Connects a game to Tiltyard, by version 1 of docs/game-protocol.md. C# 7, with no dependency.
// Write one Fight, and call Tiltyard.Server.Serve from Main. An editor adds TiltyardAttach.cs.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text;

namespace Tiltyard
{
    /// <summary>What one side knows, in the declaration's order.</summary>
    public sealed class View
    {
        /// <summary>The features of `self`, then those of `world`.</summary>
        public float[] Own = new float[0];
        public List<float[]> Entities = new List<float[]>();
        /// <summary>Holds a flag for each action.</summary>
        public bool[] Legal;
    }

    public abstract class Fight
    {
        /// <summary>As an action, this lets the game's own script choose.</summary>
        public const int Script = -1;
        /// <summary>These are outcomes. Any other outcome is the side that won.</summary>
        public const int Playing = -1, Draw = -2;

        /// <summary>The same seed, settings and actions must give the same fight.</summary>
        public abstract void Reset(int seed, IReadOnlyDictionary<string, float> settings);
        public abstract View Look(int side);
        /// <summary>Plays one tick. Replace each Script with its choice, and add to the rewards.</summary>
        public abstract void Step(int[] actions, float[] rewards);
        public abstract int Outcome { get; }
        /// <summary>These are optional. Without them, a fight is restored by replaying it.</summary>
        public virtual byte[] Save() => new byte[0];
        public virtual void Restore(byte[] saved) { throw new NotSupportedException(); }
        /// <summary>
        /// This is optional. It sets a feature such as `self.stamina` for the studio's "what if", or
        /// returns false. `entity` is a place among those that Look gives that side, or -1.
        /// </summary>
        public virtual bool Edit(int side, int entity, string feature, float value) => false;
        /// <summary>
        /// These are for an engine whose own frame loop plays the tick that Step asks for. The reply to
        /// any request is held while a fight awaits a frame. Then FinishStep adds the tick's rewards.
        /// </summary>
        public virtual bool AwaitsFrame => false;
        public virtual void FinishStep(float[] rewards) { }
    }

    /// <summary>Makes one fight from env.kwargs.options.</summary>
    public delegate Fight MakeFight(IReadOnlyDictionary<string, string> options);

    /// <summary>Answers the requests for one batch of fights.</summary>
    public sealed class Server
    {
        internal const int Version = 1;
        const int Wait = -2;
        internal enum Request { Hello = 1, Reset, Look, Step, Save, Restore, Edit, Close, TurnAway }

        readonly List<Fight> fights = new List<Fight>();
        readonly string declaration;
        readonly MakeFight make;
        BinaryReader request;
        BinaryWriter reply;
        Action finish; // It writes the reply, once the fights are ready.
        Exception refusal;

        internal Server(string declaration, MakeFight make)
        {
            this.declaration = declaration;
            this.make = make;
        }

        /// <summary>
        /// Answers until Tiltyard hangs up, and returns the exit code. What a fight throws is sent back.
        /// </summary>
        public static int Serve(string declaration, MakeFight make)
        {
            string from = Environment.GetEnvironmentVariable("TILTYARD_IN");
            string to = Environment.GetEnvironmentVariable("TILTYARD_OUT");
            if (from == null || to == null)
            {
                Console.Error.WriteLine("Tiltyard starts this program. Try: tiltyard game check PROGRAM");
                return 2;
            }
            var server = new Server(declaration, make);
            using (var input = new BinaryReader(Open(from, FileAccess.Read)))
            using (var output = new BinaryWriter(Open(to, FileAccess.Write)))
            {
                for (byte[] size; (size = input.ReadBytes(4)).Length == 4; output.Flush())
                {
                    server.Begin(new BinaryReader(new MemoryStream(input.ReadBytes(BitConverter.ToInt32(size, 0)))));
                    while (server.OwesReply)
                        if (server.Reply() is byte[] reply) WriteBlock(output, reply);
                }
            }
            return 0;
        }

        static Stream Open(string path, FileAccess access) =>
            new FileStream(path, FileMode.Open, access, FileShare.ReadWrite, 1);

        /// <summary>Starts the work that a request asks for.</summary>
        internal void Begin(BinaryReader content)
        {
            request = content;
            try { finish = Dispatch((Request)request.ReadInt32()); }
            catch (Exception error) { refusal = error; }
        }

        internal bool OwesReply => finish != null || refusal != null;

        /// <summary>Returns the reply that it owes, or null while a fight awaits a frame.</summary>
        internal byte[] Reply()
        {
            var written = new MemoryStream();
            reply = new BinaryWriter(written);
            try
            {
                if (refusal == null && fights.Any(fight => fight.AwaitsFrame)) return null;
                reply.Write(0);
                finish?.Invoke();
            }
            catch (Exception error) { refusal = error; }
            if (refusal != null)
            {
                written.SetLength(0);
                reply.Write(1);
                WriteBlock(reply, Encoding.UTF8.GetBytes(refusal.ToString()));
            }
            finish = null;
            refusal = null;
            return written.ToArray();
        }

        /// <summary>Disposes of the fights that are IDisposable.</summary>
        internal void Close()
        {
            foreach (IDisposable fight in fights.OfType<IDisposable>()) fight.Dispose();
        }

        Action Dispatch(Request kind)
        {
            switch (kind)
            {
                case Request.Hello: return Hello();
                case Request.Reset: return Reset();
                case Request.Look: return () => Look(request.ReadInt32());
                case Request.Step: return Step(request.ReadInt32());
                case Request.Save: return () => WriteBlock(reply, fights[request.ReadInt32()].Save());
                case Request.Restore:
                    fights[request.ReadInt32()].Restore(ReadBlock());
                    return WriteOutcomes;
                case Request.Edit: return Edit(fights[request.ReadInt32()]);
                default: throw new InvalidDataException("The request is unknown.");
            }
        }

        Action Hello()
        {
            request.ReadInt32(); // Skip Tiltyard's version, since Tiltyard judges whether ours will do.
            int count = request.ReadInt32();
            var options = new Dictionary<string, string>();
            for (int left = request.ReadInt32(); left > 0; left--) options.Add(ReadText(), ReadText());
            while (fights.Count < count) fights.Add(make(options));
            return () =>
            {
                reply.Write(Version);
                WriteBlock(reply, Encoding.UTF8.GetBytes(declaration));
            };
        }

        Action Reset()
        {
            string[] names = Read(request.ReadInt32(), ReadText);
            int[] places = Read(request.ReadInt32(), request.ReadInt32);
            int[] seeds = Read(places.Length, request.ReadInt32);
            for (int i = 0; i < places.Length; i++)
                fights[places[i]].Reset(seeds[i], names.ToDictionary(name => name, _ => request.ReadSingle()));
            return WriteOutcomes;
        }

        void Look(int side)
        {
            var views = fights.Select(fight => fight.Look(side)).ToList();
            var entities = views.SelectMany(view => view.Entities).ToList();
            WriteWidth(views.Select(view => view.Own.Length), "features of self and world");
            WriteWidth(entities.Select(entity => entity.Length), "features of an entity");
            WriteWidth(views.Select(view => view.Legal.Length), "actions");
            foreach (float value in views.SelectMany(view => view.Own)) reply.Write(value);
            foreach (View view in views) reply.Write(view.Entities.Count);
            foreach (float value in entities.SelectMany(entity => entity)) reply.Write(value);
            foreach (bool isLegal in views.SelectMany(view => view.Legal)) reply.Write(isLegal);
        }

        Action Step(int sides)
        {
            int[][] taken = Read(fights.Count, () => Read(sides, request.ReadInt32));
            float[][] earned = Read(fights.Count, () => new float[sides]);
            var played = Enumerable.Range(0, fights.Count)
                .Where(i => taken[i][0] != Wait && fights[i].Outcome == Fight.Playing).ToList();
            played.ForEach(i => fights[i].Step(taken[i], earned[i]));
            return () =>
            {
                played.ForEach(i => fights[i].FinishStep(earned[i]));
                WriteOutcomes();
                foreach (int action in taken.SelectMany(actions => actions)) reply.Write(action);
                foreach (float reward in earned.SelectMany(rewards => rewards)) reply.Write(reward);
            };
        }

        Action Edit(Fight fight)
        {
            bool isSet = fight.Edit(request.ReadInt32(), request.ReadInt32(), ReadText(), request.ReadSingle());
            return () =>
            {
                WriteOutcomes();
                reply.Write(isSet ? 1 : 0);
            };
        }

        void WriteOutcomes() => fights.ForEach(fight => reply.Write(fight.Outcome));

        void WriteWidth(IEnumerable<int> widths, string what)
        {
            var found = widths.Distinct().ToList();
            if (found.Count > 1) throw new InvalidDataException($"The {what} vary in number.");
            reply.Write(found.FirstOrDefault());
        }

        static T[] Read<T>(int count, Func<T> one) => Enumerable.Range(0, count).Select(_ => one()).ToArray();
        byte[] ReadBlock() => request.ReadBytes(request.ReadInt32());
        string ReadText() => Encoding.UTF8.GetString(ReadBlock());

        internal static void WriteBlock(BinaryWriter writer, byte[] content)
        {
            writer.Write(content.Length);
            writer.Write(content);
        }
    }
}
