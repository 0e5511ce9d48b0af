// The trained network: attention over the entities, some dense layers, and a choice at each level.
using System;
using System.Linq;

namespace Tiltyard.Monsters
{
    // A thought is the last layer's input. Few logits are ever looked at, so each is made when it is.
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

        public int ThoughtSize => layers[layers.Length - 1].Inputs;

        public void Think(float[] features, float[] thought)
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
            Array.Copy(values[layers.Length - 1], thought, thought.Length);
        }

        // Chooses the likeliest node at each level. A node gains the best rule score below it.
        public int Choose(float[] thought, float[] features, bool[] mask)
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
                float best = 0, logit = 0;
                chosen = -1;
                for (int action = first, node = -1; action < end; action++)
                {
                    if (!mask[action]) continue;
                    if (nodes[action] != node) logit = Bounded(layers[layers.Length - 1].Output(node = nodes[action], thought));
                    float value = (float)(logit + scores[action]);
                    if (!Layout.IsFinite(value)) return -1;
                    if (chosen >= 0 && value <= best) continue;
                    best = value;
                    chosen = action;
                }
                if (chosen < 0) return chosen;
                while (nodes[first] != nodes[chosen]) first++;  // A node's paths lie together.
                while (nodes[end - 1] != nodes[chosen]) end--;
            }
            return chosen;
        }

        float Bounded(float raw) => (float)(raw / Math.Sqrt(1 + raw / mostLogit * (raw / mostLogit)));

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
                float most = 0;  // The NPC's edge to itself scores 0, and carries nothing.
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
