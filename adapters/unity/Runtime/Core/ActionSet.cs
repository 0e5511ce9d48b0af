// A set of actions with a bit for each, so that a rule or a hold narrows 64 of them at once.
using System;
using System.Collections.Generic;

namespace Tiltyard.Monsters
{
    sealed class ActionSet
    {
        // Times a single bit, this de Bruijn sequence has different top six bits for each of the 64.
        const ulong DeBruijn = 0x03f79d71b4cb0a89;
        static readonly byte[] Places = new byte[64];

        readonly ulong[] words;
        readonly int size;

        static ActionSet()
        {
            for (byte place = 0; place < 64; place++) Places[DeBruijn << place >> 58] = place;
        }

        public ActionSet(int size, IEnumerable<int> members = null)
        {
            this.size = size;
            words = new ulong[(size + 63) / 64];
            foreach (int action in members ?? new int[0]) words[action / 64] |= 1UL << action % 64;
        }

        public bool Has(int action) => action >= 0 && action < size && (words[action >> 6] >> (action & 63) & 1) != 0;

        // Takes a flag for each action, or null for all of them. Returns whether there is any.
        public unsafe bool Read(bool[] flags)
        {
            ulong all = 0;
            fixed (bool* first = flags)
            {
                for (int word = 0; word < words.Length; word++)
                {
                    int count = Math.Min(size - 64 * word, 64);
                    ulong bits = flags == null ? ulong.MaxValue >> 64 - count : 0;
                    for (byte* start = (byte*)first + 64 * word, flag = start + count; first != null && flag > start;)
                    {
                        bits = bits << 1 | (uint)-*--flag >> 31;  // A branch here could not be predicted.
                    }
                    all |= words[word] = bits;
                }
            }
            return all != 0;
        }

        public void CopyTo(ActionSet other)
        {
            for (int word = 0; word < words.Length; word++) other.words[word] = words[word];
        }

        // Each of these two changes nothing, and returns false, if it would leave no action.
        public bool Keep(ActionSet wanted) => Narrow(wanted.words, 0);
        public bool Exclude(ActionSet unwanted) => Narrow(unwanted.words, ulong.MaxValue);

        // Writes the members in order, and returns their number.
        public int List(int[] members)
        {
            int count = 0;
            for (int word = 0; word < words.Length; word++)
            {
                for (ulong left = words[word]; left != 0; left &= left - 1)
                {
                    members[count++] = 64 * word + Places[unchecked((left & ~(left - 1)) * DeBruijn) >> 58];
                }
            }
            return count;
        }

        bool Narrow(ulong[] others, ulong flipped)
        {
            ulong left = 0;
            for (int word = 0; word < words.Length; word++) left |= words[word] & (others[word] ^ flipped);
            for (int word = 0; left != 0 && word < words.Length; word++) words[word] &= others[word] ^ flipped;
            return left != 0;
        }
    }
}
