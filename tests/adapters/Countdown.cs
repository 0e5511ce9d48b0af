// The smallest game that uses all of the C# client. Take one or two from a heap, and end on 0.
// With EDITOR defined, it attaches, and its frame loop plays each tick: PORT MOST_FIGHTS NAME.
using System;
using System.Collections.Generic;

class Countdown : Tiltyard.Fight, IDisposable
{
    const string Declaration = @"
format: 1
name: Countdown ✓
tick_ms: 100
max_seconds: 5
sides:
  taker:
    features: {self: {heap: [0, 30]}, entity: {distance: [0, 30]}}
    actions: [One, Two]
settings: {heap: {range: [1, 20], whole: true, default: [8, 12]}}";
    static readonly List<Countdown> Scene = new List<Countdown>();
    int heap, extra, taking;

    public override void Reset(int seed, IReadOnlyDictionary<string, float> settings) =>
        heap = (int)settings["heap"] + extra;

    public override Tiltyard.View Look(int side)
    {
        var view = new Tiltyard.View { Own = new float[] { heap }, Legal = new[] { true, heap > 1 } };
        for (int stone = 0; stone < heap; stone++) view.Entities.Add(new float[] { stone });
        return view;
    }

    public override void Step(int[] actions, float[] rewards)
    {
        if (actions[0] == Script) actions[0] = 0;
        if (Scene.Contains(this)) taking = actions[0] + 1;
        else heap -= actions[0] + 1;
    }

    public override bool AwaitsFrame => taking > 0;
    public override void FinishStep(float[] rewards) => rewards[0] += 0.25f;
    public void Dispose() => Scene.Remove(this);

    public override int Outcome => heap == 0 ? 0 : Playing;
    public override byte[] Save() => BitConverter.GetBytes(heap);
    public override void Restore(byte[] saved) => heap = BitConverter.ToInt32(saved, 0);

    public override bool Edit(int side, int entity, string feature, float value)
    {
        if (side != 0 || entity != -1 || feature != "self.heap") return false;
        heap = (int)value;
        return true;
    }

    static Countdown Make(IReadOnlyDictionary<string, string> options) =>
        new Countdown { extra = options.ContainsKey("extra") ? int.Parse(options["extra"]) : 0 };

#if EDITOR
    static void Main(string[] arguments)
    {
        int most = int.Parse(arguments[1]);
        var attachment = new Tiltyard.Attachment(Declaration, options =>
        {
            if (most > 0 && Scene.Count == most) Environment.Exit(1);
            Scene.Add(Make(options));
            return Scene[Scene.Count - 1];
        }) { Port = int.Parse(arguments[0]), MostFights = most, Name = arguments[2] };
        while (true)
        {
            attachment.Poll(10);
            foreach (Countdown fight in Scene.FindAll(fight => fight.AwaitsFrame)) // A frame takes one stone.
            {
                fight.taking--;
                fight.heap--;
            }
            if (Scene.Count == 0) System.Threading.Thread.Sleep(2);
        }
    }
#else
    static int Main() => Tiltyard.Server.Serve(Declaration, Make);
#endif
}
