// A layer of the network, read from safetensors and laid out for Lanes. Its loops use pointers, as a
// check of bounds for each weight would double the time.
using System;
using System.Text;

namespace Tiltyard.Monsters
{
    struct Term
    {
        public float Value;
        public int Row;  // the input's number times Lanes.Block
    }

    // Most of a layer's inputs are 0, so the others are listed, and only their weights are read.
    sealed unsafe class Terms
    {
        public readonly Term[] Items;
        public int Count;
        int inputs;

        public Terms(int most) { Items = new Term[most + Lanes.Group]; }

        public Terms Clear()
        {
            Count = inputs = 0;
            return this;
        }

        // Lists the next inputs. It has no branch on a value, which a processor could not predict.
        public Terms Add(float* values, int count)
        {
            fixed (Term* first = Items)
            {
                Term* next = first + Count;
                int row = inputs * Lanes.Block;
                for (int* bits = (int*)values, end = bits + count; bits < end; bits++, row += Lanes.Block)
                {
                    *(int*)next = *bits;
                    next->Row = row;
                    next += (uint)-(*bits & int.MaxValue) >> 31;
                }
                for (int spare = 0; spare < Lanes.Group; spare++) next[spare] = default(Term);
                Count = (int)(next - first);
            }
            inputs += count;
            return this;
        }
    }

    sealed unsafe class Dense
    {
        public readonly int Inputs, Outputs;
        readonly float[] weights, bias;
        readonly int origin;  // The weights start on a cache line. If the array moves, that only costs time.

        // With `byOutput`, the weights are [outputs, inputs], for Output. Otherwise they are
        // [blocks of outputs, inputs, Lanes.Block], for Apply.
        public Dense(byte[] safetensors, string name, bool byOutput = false)
        {
            long size = safetensors.Length < 8 ? -1 : BitConverter.ToInt64(safetensors, 0);
            Refused.Unless(size >= 0 && size <= safetensors.Length - 8);
            Json index = Json.Parse(Encoding.UTF8.GetString(safetensors, 8, (int)size));
            Json weight = index[name + ".weight"], added = index[name + ".bias"];
            Inputs = weight["shape"][0].Whole;
            Outputs = weight["shape"][1].Whole;
            Refused.Unless(Inputs > 0 && Outputs > 0);
            Func<Json, long, float[]> read = (tensor, count) =>
            {
                long first = 8 + size + tensor["data_offsets"][0].Whole;
                Refused.Unless(first >= 0 && first + 4 * count <= safetensors.Length);
                var found = new float[count];
                Buffer.BlockCopy(safetensors, (int)first, found, 0, 4 * found.Length);
                return found;
            };
            float[] stored = read(weight, (long)Inputs * Outputs);
            weights = new float[Lanes.Line + (byOutput ? Outputs * Lanes.Padded(Inputs) : Inputs * Lanes.Padded(Outputs))];
            fixed (float* all = weights) origin = (int)(Lanes.Aligned(all) - all);
            for (int at = 0; at < stored.Length; at++)
            {
                int input = at / Outputs, output = at % Outputs, lane = output % Lanes.Block;
                int place = byOutput ? output * Lanes.Padded(Inputs) + input : (output - lane) * Inputs + input * Lanes.Block + lane;
                weights[origin + place] = stored[at];
            }
            bias = new float[Lanes.Padded(Outputs)];
            if (added.Items.Count > 0) read(added, Outputs).CopyTo(bias, 0);
        }

        public float Output(int number, float* from)
        {
            int padded = Lanes.Padded(Inputs);
            fixed (float* row = &weights[origin + number * padded]) return bias[number] + Lanes.Dot(row, from, padded);
        }

        // `start` takes the place of the bias.
        public void Apply(Terms from, float* into, float* start = null)
        {
            fixed (Term* terms = from.Items)
            fixed (float* rows = &weights[origin], added = bias)
            {
                Lanes.Copy(start == null ? added : start, into, bias.Length);
                for (int first = 0; first < bias.Length; first += Lanes.Block)
                {
                    Lanes.AddRows(into + first, rows + first * Inputs, terms, terms + from.Count);
                }
            }
        }
    }
}
