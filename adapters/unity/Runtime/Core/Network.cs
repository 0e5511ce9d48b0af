// The trained network: attention over the entities, some dense layers, and a choice at each level.
using System;
using System.Linq;

namespace Tiltyard.Monsters
{
    // A thought is the last layer's input. Few logits are ever looked at, so each is made when it is.
    sealed unsafe class Network
    {
        readonly Layout layout;
        readonly Dense entity, own, attention, last;
        readonly Dense[] hidden;
        readonly Terms terms, entityTerms;
        readonly float[] values, edges, shares = new float[Layout.Slots], scores;
        readonly int[] open;
        readonly bool isRelu;
        readonly float mostLogit;

        public Network(Json monster, Layout layout, byte[] weights)
        {
            this.layout = layout;
            isRelu = monster["activation"].Text == "relu";
            mostLogit = (float)monster["most_logit"].Number;
            entity = new Dense(weights, "entity");
            own = new Dense(weights, "own");
            attention = new Dense(weights, "attention", byOutput: true);
            hidden = Enumerable.Range(0, Math.Max(monster["layers"].Whole - 1, 0)).Select(number => new Dense(weights, "layer" + number)).ToArray();
            last = new Dense(weights, "layer" + hidden.Length, byOutput: true);
            int[] widths = new[] { own.Inputs + own.Outputs }.Concat(hidden.Select(layer => layer.Outputs)).ToArray();
            Refused.Unless(widths.SequenceEqual(hidden.Concat(new[] { last }).Select(layer => layer.Inputs)) && last.Outputs == layout.NodeCount);
            Refused.Unless(entity.Inputs == layout.Width && own.Inputs == layout.ScoresAt - layout.OwnAt);
            Refused.Unless(entity.Outputs == own.Outputs && attention.Inputs == own.Outputs && own.Outputs % (attention.Outputs * 8) == 0);
            terms = new Terms(widths.Max());
            entityTerms = new Terms(layout.Width);
            values = new float[Lanes.Line + Lanes.Padded(widths.Max())];
            edges = new float[Lanes.Line + (Layout.Slots + 1) * Lanes.Padded(own.Outputs)];
            scores = new float[layout.Actions.Count];
            open = new int[scores.Length];
        }

        public int ThoughtSize => Lanes.Padded(last.Inputs);

        public void Think(float[] features, float[] thought)
        {
            fixed (float* seen = features, room = values, kept = thought)
            {
                float* sums = Lanes.Aligned(room);
                Array.Clear(values, 0, Lanes.Line + own.Outputs);
                terms.Clear().Add(seen + layout.OwnAt, own.Inputs);  // Both `own` and the first layer read these.
                Pool(seen, layout.Present(features), sums);
                for (int number = 0, width = own.Outputs; number < hidden.Length; number++, terms.Clear())
                {
                    hidden[number].Apply(terms.Add(sums, width), sums);
                    width = hidden[number].Outputs;
                    if (isRelu) Lanes.Rectify(sums, Lanes.Padded(width));
                    for (int at = 0; !isRelu && at < width; at++) sums[at] = (float)Math.Tanh(sums[at]);
                }
                if (hidden.Length > 0) Lanes.Copy(sums, kept, thought.Length);
                else for (int at = 0; at < last.Inputs; at++) kept[at] = at < own.Inputs ? seen[layout.OwnAt + at] : sums[at - own.Inputs];
            }
        }

        // Chooses the likeliest node at each level. A node gains the best rule score below it.
        public int Choose(float[] thought, float[] features, ActionSet mask)
        {
            int first = 0, end = mask.List(open), chosen = -1;
            for (int at = 0; at < end; at++)
            {
                float score = 0;
                foreach (int name in layout.Paths[open[at]]) score += features[layout.ScoresAt + name];
                scores[open[at]] = score;
            }
            for (int level = 0; level <= layout.Levels && first < end; level++)
            {
                int[] nodes = layout.Nodes[level];
                if (level < layout.Levels && nodes[open[first]] == nodes[open[end - 1]]) continue;
                float best = 0, logit = 0;
                for (int at = first, node = -1; at < end; at++)
                {
                    int action = open[at];
                    if (nodes[action] != node) logit = Logit(node = nodes[action], thought);
                    float value = (float)(logit + scores[action]);
                    if (!Layout.IsFinite(value)) return -1;
                    if (at > first && value <= best) continue;
                    best = value;
                    chosen = action;
                }
                while (nodes[open[first]] != nodes[chosen]) first++;  // A node's paths lie together.
                while (nodes[open[end - 1]] != nodes[chosen]) end--;
            }
            return chosen;
        }

        float Logit(int node, float[] thought)
        {
            float raw;
            fixed (float* from = thought) raw = last.Output(node, from);
            return (float)(raw / Math.Sqrt(1 + raw / mostLogit * (raw / mostLogit)));
        }

        // `pooled` is all 0, and stays so where there is no entity.
        void Pool(float* features, int count, float* pooled)
        {
            int edge = Lanes.Padded(own.Outputs), width = own.Outputs / attention.Outputs;
            if (count == 0) return;
            fixed (float* room = edges)
            {
                float* first = Lanes.Aligned(room), start = first + Layout.Slots * edge;
                own.Apply(terms, start);
                for (int slot = 0; slot < count; slot++)
                {
                    entity.Apply(entityTerms.Clear().Add(features + slot * layout.Width, layout.Width), first + slot * edge, start);
                }
                Lanes.Rectify(first, count * edge);
                for (int head = 0; head < attention.Outputs; head++)
                {
                    float most = 0;  // The NPC's edge to itself scores 0, and carries nothing.
                    for (int slot = 0; slot < count; slot++)
                    {
                        if ((shares[slot] = attention.Output(head, first + slot * edge)) > most) most = shares[slot];
                    }
                    float total = (float)Math.Exp(-most);
                    for (int slot = 0; slot < count; slot++) total += shares[slot] = (float)Math.Exp(shares[slot] - most);
                    for (int slot = 0, at = head * width; slot < count; slot++)
                    {
                        Lanes.AddScaled(pooled + at, shares[slot] / total, first + slot * edge + at, width);
                    }
                }
            }
        }
    }
}
