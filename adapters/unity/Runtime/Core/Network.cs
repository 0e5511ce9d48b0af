// The trained network: attention over the entities, some dense layers, and a choice at each level.
using System;
using System.Linq;
using System.Text;

namespace Tiltyard.Monsters
{
    // Most inputs are 0, so only the others' weights are read, four inputs at a time.
    sealed class Dense
    {
        public readonly int Inputs, Outputs;
        readonly float[][] rows;  // one for each input
        readonly float[] bias;
        readonly int[] used;

        public Dense(byte[] safetensors, string name)
        {
            long size = safetensors.Length < 8 ? -1 : BitConverter.ToInt64(safetensors, 0);
            Refused.Unless(size >= 0 && size <= safetensors.Length - 8);
            Json index = Json.Parse(Encoding.UTF8.GetString(safetensors, 8, (int)size));
            Json weight = index[name + ".weight"], added = index[name + ".bias"];
            Inputs = weight["shape"][0].Whole;
            Outputs = weight["shape"][1].Whole;
            Refused.Unless(Inputs > 0 && Outputs > 0);
            Func<Json, int, float[]> read = (tensor, row) =>
            {
                long first = tensor["data_offsets"][0].Whole + 4L * row * Outputs;
                Refused.Unless(first >= 0 && 8 + size + first + 4L * Outputs <= safetensors.Length);
                var values = new float[Outputs];
                Buffer.BlockCopy(safetensors, (int)(8 + size + first), values, 0, 4 * Outputs);
                return values;
            };
            rows = Enumerable.Range(0, Inputs).Select(row => read(weight, row)).ToArray();
            bias = added.Items.Count > 0 ? read(added, 0) : new float[Outputs];
            used = new int[Inputs];
        }

        // `start` takes the place of the bias.
        public void Apply(float[] from, int first, float[] into, float[] start = null)
        {
            int count = 0, next = 0;
            for (int input = 0; input < Inputs; input++)
            {
                if (from[first + input] != 0) used[count++] = input;
            }
            Array.Copy(start ?? bias, into, Outputs);
            for (; next + 4 <= count; next += 4)
            {
                float a = from[first + used[next]], b = from[first + used[next + 1]];
                float c = from[first + used[next + 2]], d = from[first + used[next + 3]];
                float[] ofA = rows[used[next]], ofB = rows[used[next + 1]], ofC = rows[used[next + 2]], ofD = rows[used[next + 3]];
                for (int at = 0; at < ofA.Length; at++) into[at] += a * ofA[at] + b * ofB[at] + c * ofC[at] + d * ofD[at];
            }
            for (; next < count; next++)
            {
                float value = from[first + used[next]];
                float[] row = rows[used[next]];
                for (int at = 0; at < row.Length; at++) into[at] += value * row[at];
            }
        }
    }

    sealed class Network
    {
        readonly Layout layout;
        readonly Dense entity, own, attention;
        readonly Dense[] layers;
        readonly float[][] values, edges, shares;
        readonly float[] scores;
        readonly bool isRelu;
        readonly float mostLogit;

        public Network(Json monster, Layout layout, byte[] weights)
        {
            this.layout = layout;
            isRelu = monster["activation"].Text == "relu";
            mostLogit = (float)monster["most_logit"].Number;
            entity = new Dense(weights, "entity");
            own = new Dense(weights, "own");
            attention = new Dense(weights, "attention");
            layers = Enumerable.Range(0, Math.Max(monster["layers"].Whole, 1)).Select(number => new Dense(weights, "layer" + number)).ToArray();
            int[] widths = new[] { own.Inputs + own.Outputs }.Concat(layers.Select(layer => layer.Outputs)).ToArray();
            Refused.Unless(widths.SequenceEqual(layers.Select(layer => layer.Inputs).Concat(new[] { layout.NodeCount })));
            Refused.Unless(entity.Inputs == layout.Width && own.Inputs == layout.ScoresAt - layout.OwnAt);
            Refused.Unless(entity.Outputs == own.Outputs && attention.Inputs == own.Outputs && own.Outputs % attention.Outputs == 0);
            values = widths.Select(width => new float[width]).ToArray();
            edges = Enumerable.Range(0, Layout.Slots + 1).Select(_ => new float[own.Outputs]).ToArray();
            shares = Enumerable.Range(0, Layout.Slots).Select(_ => new float[attention.Outputs]).ToArray();
            scores = new float[layout.Actions.Count];
        }

        public void Think(float[] features, float[] logits)
        {
            Array.Copy(features, layout.OwnAt, values[0], 0, own.Inputs);
            Pool(features, values[0], own.Inputs);
            for (int number = 0; number < layers.Length - 1; number++)
            {
                float[] next = values[number + 1];
                layers[number].Apply(values[number], 0, next);
                if (isRelu) Rectify(next);
                for (int at = 0; !isRelu && at < next.Length; at++) next[at] = (float)Math.Tanh(next[at]);
            }
            layers[layers.Length - 1].Apply(values[layers.Length - 1], 0, logits);
        }

        // The likeliest open node at each level. Each gains the best score of its open paths.
        public int Choose(float[] logits, float[] features, bool[] mask)
        {
            int first = 0, end = mask.Length, chosen = -1;
            for (int action = 0; action < end; action++)
            {
                if (!mask[action]) continue;
                scores[action] = 0;
                foreach (int name in layout.Paths[action]) scores[action] += features[layout.ScoresAt + name];
            }
            foreach (int[] nodes in layout.Nodes)
            {
                float best = 0;
                chosen = -1;
                for (int action = first; action < end; action++)
                {
                    if (!mask[action]) continue;
                    float raw = logits[nodes[action]], ratio = raw / mostLogit;
                    float value = (float)((float)(raw / Math.Sqrt(1 + ratio * ratio)) + scores[action]);
                    if (!Layout.IsFinite(value)) return -1;
                    if (chosen >= 0 && value <= best) continue;
                    best = value;
                    chosen = action;
                }
                if (chosen < 0) return chosen;
                while (nodes[first] != nodes[chosen]) first++;  // a node's paths lie together
                while (nodes[end - 1] != nodes[chosen]) end--;
            }
            return chosen;
        }

        static void Rectify(float[] sums)
        {
            for (int at = 0; at < sums.Length; at++) sums[at] = sums[at] < 0 ? 0 : sums[at];
        }

        void Pool(float[] features, float[] into, int first)
        {
            int count = layout.Present(features), width = own.Outputs / attention.Outputs;
            if (count > 0) own.Apply(features, layout.OwnAt, edges[Layout.Slots]);
            for (int slot = 0; slot < count; slot++)
            {
                entity.Apply(features, slot * layout.Width, edges[slot], edges[Layout.Slots]);
                Rectify(edges[slot]);
                attention.Apply(edges[slot], 0, shares[slot]);
            }
            Array.Clear(into, first, own.Outputs);
            for (int head = 0; head < attention.Outputs; head++)
            {
                float most = 0;  // the edge to itself scores 0, and carries nothing
                for (int slot = 0; slot < count; slot++) most = Math.Max(most, shares[slot][head]);
                float total = (float)Math.Exp(-most);
                for (int slot = 0; slot < count; slot++) total += shares[slot][head] = (float)Math.Exp(shares[slot][head] - most);
                for (int slot = 0; slot < count; slot++)
                {
                    float share = shares[slot][head] / total;
                    for (int at = head * width; at < (head + 1) * width; at++) into[first + at] += share * edges[slot][at];
                }
            }
        }
    }
}
