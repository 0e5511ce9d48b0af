// The smallest game that uses all of the C# client. Take one or two from a heap, and end on 0.
using System;
using System.Collections.Generic;

class Countdown : Tiltyard.Fight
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
    int heap, extra;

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
        heap -= actions[0] + 1;
        rewards[0] = 0.25f;
    }

    public override int Outcome => heap == 0 ? 0 : Playing;
    public override byte[] Save() => BitConverter.GetBytes(heap);
    public override void Restore(byte[] saved) => heap = BitConverter.ToInt32(saved, 0);

    public override bool Edit(int side, int entity, string feature, float value)
    {
        if (side != 0 || entity != -1 || feature != "self.heap") return false;
        heap = (int)value;
        return true;
    }

    static int Main() => Tiltyard.Server.Serve(Declaration, options =>
        new Countdown { extra = options.ContainsKey("extra") ? int.Parse(options["extra"]) : 0 });
}
