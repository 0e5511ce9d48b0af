// Makes the calls that a Recorder has written, from standard input, and prints what comes of them.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Text;
using System.Threading;
using Tiltyard.Monsters;

static class Replay
{
    enum Call { Load, Follow, Begin, Decide, End, Record, Deadline, Remote, Again, Memory, Recording, Trust, Verify, Player }

    static readonly BinaryReader Input = new BinaryReader(new BufferedStream(Console.OpenStandardInput()));
    static readonly MonsterRuntime Runtime = new MonsterRuntime { Telemetry = line => Console.WriteLine("fought " + line) };
    static readonly Player Ana = new Player { Id = "ana", Setting = "Easy" };
    static readonly List<int> Npcs = new List<int> { 0 };
    static readonly List<State[]> Ticks = new List<State[]>();

    static int Whole() => Input.ReadInt32();
    static byte[] Bytes() => Input.ReadBytes(Whole());
    static string Text() => Encoding.UTF8.GetString(Bytes());
    static T[] Many<T>(Func<T> one) => Enumerable.Range(0, Whole()).Select(_ => one()).ToArray();

    static void Main()
    {
        Console.OutputEncoding = new UTF8Encoding(false);
        CultureInfo.CurrentCulture = new CultureInfo("tr-TR");  // with a decimal comma, and a dotless i
        for (byte[] call; (call = Input.ReadBytes(4)).Length == 4;) Make((Call)BitConverter.ToInt32(call, 0));
    }

    static void Say(FormattableString line) => Console.WriteLine(FormattableString.Invariant(line));

    static void Make(Call call)
    {
        switch (call)
        {
            case Call.Load:
            case Call.Follow:
                Files files = MonsterRuntime.Folder(Text());
                string refusal = call == Call.Load ? Runtime.Load(files) : Runtime.Follow(files, Text());
                Console.WriteLine(refusal == null ? "has " + Runtime.Id : "refused " + refusal);
                break;
            case Call.Begin:
                Npcs.Add(Runtime.Begin(Whole() > 0 ? Ana : null, Input.ReadSingle(), Whole() > 0));
                break;
            case Call.Decide:
                State[] states = Many(ReadState);
                var actions = new int[states.Length];
                Ticks.Add(states);
                Runtime.Decide(states, states.Length, actions);
                Console.WriteLine("chose " + string.Join(" ", actions));
                break;
            case Call.End:
                Runtime.End(Npcs[Whole()], (Outcome)Whole(), Input.ReadSingle(), Text());
                break;
            case Call.Record:
                Runtime.Record(Ana, Whole() > 0);
                Say($"skill {Ana.Skill:F5}");
                break;
            case Call.Deadline:
                Runtime.DeadlineMs = Input.ReadSingle();
                break;
            case Call.Remote:
                string answer = Text();
                int delay = Whole();
                Runtime.Remote = new Remote { DeadlineMs = Input.ReadSingle() };
                Runtime.Remote.Transport = (request, _) =>
                {
                    Console.WriteLine("asked " + request);
                    Thread.Sleep(delay);
                    if (answer == "") throw new IOException();
                    return answer;
                };
                break;
            case Call.Again:
                Again(new double[Whole()]);
                break;
            case Call.Memory:
                Say($"holds {Process.GetCurrentProcess().WorkingSet64 / 1024}");
                break;
            case Call.Recording:
                Runtime.Recording = line => Console.WriteLine("recorded " + line);
                break;
            case Call.Trust:
                Runtime.TrustedKey = Text();
                Runtime.AnySigner = Whole() > 0;
                break;
            case Call.Verify:
                Console.WriteLine(Ed25519.IsSigned(Bytes(), Bytes(), Bytes()) ? "valid" : "invalid");
                break;
            case Call.Player:
                Ana.Id = Text();
                break;
        }
    }

    static State ReadState()
    {
        var state = new State { Npc = Npcs[Whole()], Own = Many(Input.ReadSingle), Entities = Many(Input.ReadSingle) };
        state.EntityCount = state.Entities.Length / Runtime.Layout.Entity.Count;
        bool[] legal = Many(Input.ReadBoolean);
        state.Legal = legal.Length > 0 ? legal : null;
        return state;
    }

    static void Again(double[] taken)
    {
        var actions = new int[Ticks.Max(tick => tick.Length)];
        long before = GC.GetAllocatedBytesForCurrentThread();
        for (int at = 0; at < taken.Length; at++)
        {
            State[] states = Ticks[at % Ticks.Count];
            long began = Stopwatch.GetTimestamp();
            Runtime.Decide(states, states.Length, actions);
            taken[at] = (Stopwatch.GetTimestamp() - began) * 1000.0 / Stopwatch.Frequency;
        }
        long allocated = GC.GetAllocatedBytesForCurrentThread() - before;
        foreach (double one in taken) Say($"took {one}");
        Say($"allocated {allocated}");
    }
}
