// A raw state as the features that the network trained on.
using System;
using System.Linq;

namespace Tiltyard.Monsters
{
    // What one NPC knows, in the declaration's order and the game's own units. The arrays may be reused.
    public struct State
    {
        public int Npc;
        public float[] Own;       // the features of `self`, then those of `world`
        public float[] Entities;  // one entity's features after another's, and then any room to spare
        public int EntityCount;
        public bool[] Legal;      // a flag for each action, or null where all are legal

        internal bool Fits(int ownWidth, int entityWidth)
        {
            long values = (long)EntityCount * entityWidth;
            return (Own?.Length ?? 0) == ownWidth && values >= 0 && values <= (Entities?.Length ?? 0);
        }
    }

    // Says why the policy did not act. For Remote the local one did, and otherwise the script.
    public enum Cause { None, Missing, Nan, Far, Deadline, Invalid, Remote }

    sealed unsafe class Senses
    {
        readonly int own, entity, distance;
        readonly float[] low, high, least, most;
        readonly float[] plain;  // for each feature, the two ends within which it is neither clipped nor far
        readonly int[] nearest = new int[Layout.Slots + 1];

        public Senses(Json monster, Layout layout)
        {
            own = layout.Own.Count;
            entity = layout.Entity.Count;
            distance = Layout.Below(new[] { monster["distance"].Whole }, Math.Max(entity, 1))[0];
            low = monster["ranges"][0].Floats;
            high = monster["ranges"][1].Floats;
            least = monster["bounds"][0].Floats;
            most = monster["bounds"][1].Floats;
            Refused.Unless(new[] { low, high, least, most }.All(ends => ends.Length == own + entity));
            plain = low.SelectMany((_, at) => new[] { Math.Max(low[at], least[at]), Math.Min(high[at], most[at]) }).ToArray();
        }

        // `features` are all 0, and stay so for Missing and Nan.
        public Cause Sense(ref State state, float[] features)
        {
            if (!state.Fits(own, entity)) return Cause.Missing;
            int values = state.EntityCount * entity;
            if (!AreFinite(state.Own, own) || !AreFinite(state.Entities, values)) return Cause.Nan;
            int kept = 0;
            for (int first = 0; first < values; first += entity)
            {
                int place = kept;
                for (; place > 0 && IsNearer(state.Entities, first, nearest[place - 1]); place--) nearest[place] = nearest[place - 1];
                nearest[place] = first;
                kept = Math.Min(kept + 1, Layout.Slots);
            }
            bool isFar = CopyWithin(state.Own, 0, 0, own, features, Layout.Slots * (1 + entity));
            for (int slot = 0; slot < kept; slot++)
            {
                features[slot * (1 + entity)] = 1;
                isFar |= CopyWithin(state.Entities, nearest[slot], own, entity, features, slot * (1 + entity) + 1);
            }
            return isFar ? Cause.Far : Cause.None;
        }

        static bool AreFinite(float[] values, int count)
        {
            const int Exponent = 0x7f800000, Carry = 0x00800000;
            int sums = 0;
            fixed (float* first = values)
            {
                // Only an exponent of all ones carries into the sign.
                for (int* bits = (int*)first, end = bits + count; bits < end; bits++) sums |= unchecked((*bits & Exponent) + Carry);
            }
            return sums >= 0;
        }

        // The other features break a tie, so that the game's order of entities never matters.
        bool IsNearer(float[] entities, int one, int other)
        {
            int field = distance;
            for (int next = 0; next < entity && entities[one + field] == entities[other + field]; next++) field = next;
            return entities[one + field] < entities[other + field];
        }

        // Returns whether any value lies far from all that training saw.
        bool CopyWithin(float[] values, int from, int first, int count, float[] features, int to)
        {
            bool isFar = false;
            fixed (float* given = values, kept = features, allEnds = plain)
            {
                float* next = given + from, into = kept + to, ends = allEnds + 2 * first;
                for (int at = first; at < first + count; at++, next++, into++, ends += 2)
                {
                    float value = *into = *next;
                    if (value >= ends[0] && value <= ends[1]) continue;
                    isFar |= value < least[at] || value > most[at];
                    *into = value < low[at] ? low[at] : value > high[at] ? high[at] : value;
                }
            }
            return isFar;
        }
    }
}
