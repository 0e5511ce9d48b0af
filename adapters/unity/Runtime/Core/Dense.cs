// A layer of the network, read from safetensors. Its loops use pointers, as a check of bounds for
// each weight would double the time.
using System;
using System.Text;

namespace Tiltyard.Monsters
{
    sealed unsafe class Dense
    {
        const int AtOnce = 8;  // inputs

        public readonly int Inputs, Outputs;
        readonly float[] weights, bias, values;  // [inputs, outputs], [outputs], and the used inputs'
        readonly int[] rows;

        public Dense(byte[] safetensors, string name)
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
            weights = read(weight, (long)Inputs * Outputs);
            bias = added.Items.Count > 0 ? read(added, Outputs) : new float[Outputs];
            values = new float[Inputs + AtOnce];
            rows = new int[values.Length];
        }

        public float Output(int number, float[] from)
        {
            float sum = bias[number];
            for (int input = 0; input < Inputs; input++) sum += from[input] * weights[input * Outputs + number];
            return sum;
        }

        // Most inputs are 0, so only the others' weights are read. `start` takes the place of the bias.
        public void Apply(float[] from, int first, float[] into, float[] start = null)
        {
            int count = 0;
            for (int input = 0; input < Inputs; input++)
            {
                if ((values[count] = from[first + input]) != 0) rows[count++] = input * Outputs;
            }
            Array.Clear(values, count, AtOnce);
            Array.Copy(start ?? bias, into, Outputs);
            fixed (float* all = weights, sums = into)
            {
                for (int next = 0; next < count; next += AtOnce) Add(all, next, sums);
            }
        }

        void Add(float* all, int next, float* sums)
        {
            float a = values[next], b = values[next + 1], c = values[next + 2], d = values[next + 3];
            float e = values[next + 4], f = values[next + 5], g = values[next + 6], h = values[next + 7];
            float* ofA = all + rows[next], ofB = all + rows[next + 1], ofC = all + rows[next + 2], ofD = all + rows[next + 3];
            float* ofE = all + rows[next + 4], ofF = all + rows[next + 5], ofG = all + rows[next + 6], ofH = all + rows[next + 7];
            for (long at = 0, end = Outputs; at < end; at++)
            {
                sums[at] += (a * ofA[at] + b * ofB[at] + (c * ofC[at] + d * ofD[at]))
                    + (e * ofE[at] + f * ofF[at] + (g * ofG[at] + h * ofH[at]));
            }
        }
    }
}
