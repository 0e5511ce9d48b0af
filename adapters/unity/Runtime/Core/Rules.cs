// A bundle's rules at work: hard ones narrow the actions, and soft ones give scores.
using System;
using System.Linq;

namespace Tiltyard.Monsters
{
    sealed class Condition
    {
        enum Kind
        {
            Number, Feature, Slot, Entity, Add, Subtract, Multiply, Divide, Less, AtMost, More, AtLeast,
            Equal, Unequal, And, Or, Not, Any, All, Count
        }

        static readonly string[] Names = "number feature slot entity + - * / < <= > >= == != and or not any all count".Split(' ');

        readonly Kind kind;
        readonly Layout layout;
        readonly float number;
        readonly int column, flag;
        readonly Condition[] operands;

        public Condition(Json term, Layout layout)
        {
            this.layout = layout;
            kind = (Kind)Array.IndexOf(Names, term[0].Text);
            number = (float)term[1].Number;
            Refused.Unless(kind >= Kind.Number);
            if (kind > Kind.Entity)
            {
                operands = term.Items.Skip(1).Select(one => new Condition(one, layout)).ToArray();
                Refused.Unless(kind < Kind.And ? operands.Length == 2 : operands.Length > 0);
            }
            else if (kind != Kind.Number)
            {
                column = term[1].Whole;
                flag = term[2].Whole;
                Layout.Below(new[] { column, flag }, kind == Kind.Entity ? layout.Width : layout.ScoresAt);
            }
        }

        public bool Holds(float[] features, int entity)
        {
            float value = Value(features, entity);
            return value > 0 || value < 0;
        }

        // An empty slot's features are NaN, with which no comparison is true. The casts round, as
        // .NET may otherwise keep more digits than the other cores do.
        float Value(float[] features, int entity)
        {
            if (kind == Kind.Number) return number;
            if (kind == Kind.Entity) return features[entity + column];
            if (kind < Kind.Entity) return kind == Kind.Feature || features[flag] > 0 ? features[column] : float.NaN;
            if (kind >= Kind.And) return Logic(features, entity);
            float left = operands[0].Value(features, entity), right = operands[1].Value(features, entity);
            switch (kind)
            {
                case Kind.Add: return (float)(left + right);
                case Kind.Subtract: return (float)(left - right);
                case Kind.Multiply: return (float)(left * right);
                case Kind.Divide: return (float)(left / right);
                case Kind.Less: return left < right ? 1 : 0;
                case Kind.AtMost: return left <= right ? 1 : 0;
                case Kind.More: return left > right ? 1 : 0;
                case Kind.AtLeast: return left >= right ? 1 : 0;
                case Kind.Equal: return left == right ? 1 : 0;
                default: return left < right || left > right ? 1 : 0;
            }
        }

        int Logic(float[] features, int entity)
        {
            bool isOfEntities = kind >= Kind.Any;
            int count = 0, all = isOfEntities ? layout.Present(features) : operands.Length;
            for (int at = 0; at < all; at++)
            {
                if (operands[isOfEntities ? 0 : at].Holds(features, isOfEntities ? at * layout.Width : entity)) count++;
            }
            if (kind == Kind.Count) return count;
            return (kind == Kind.Not ? count == 0 : kind == Kind.And || kind == Kind.All ? count == all : count > 0) ? 1 : 0;
        }
    }

    sealed class Rules
    {
        sealed class Rule
        {
            public Condition When;
            public ActionSet Forbids;
            public int[] Names;
            public float Score;
            public bool Fires;  // whether it fired in the last state
        }

        readonly Layout layout;
        readonly Rule[] rules;
        readonly int[] precedence;
        readonly float mostScore;

        public Rules(Json monster, Layout layout)
        {
            this.layout = layout;
            mostScore = (float)monster["most_score"].Number;
            rules = monster["rules"].Items.Select(written => new Rule
            {
                When = new Condition(written["when"], layout),
                Forbids = layout.SetOf(written["forbids"].Wholes),
                Names = Layout.Below(written["names"].Wholes, layout.Names.Length),
                Score = (float)written["score"].Number,
            }).ToArray();
            precedence = Layout.Below(monster["precedence"].Wholes, rules.Length);
        }

        // Fills in the scores and narrows `allowed`, skipping any rule that would leave no action. If
        // the state could not be read, every rule counts as firing.
        public void Apply(float[] features, bool isBlind, ActionSet allowed)
        {
            bool hasScores = false;
            foreach (Rule rule in rules)
            {
                rule.Fires = isBlind || rule.When.Holds(features, 0);
                if (!rule.Fires) continue;
                foreach (int name in rule.Names) features[layout.ScoresAt + name] += rule.Score;
                hasScores |= rule.Names.Length > 0;
            }
            for (int at = layout.ScoresAt; hasScores && at < features.Length; at++)
            {
                if (features[at] > mostScore) features[at] = mostScore;
                if (features[at] < -mostScore) features[at] = -mostScore;
            }
            foreach (int number in precedence)
            {
                if (rules[number].Fires) allowed.Exclude(rules[number].Forbids);
            }
        }

        public bool AreBrokenBy(int action)
        {
            foreach (Rule rule in rules)
            {
                if (rule.Fires && rule.Forbids.Has(action)) return true;
            }
            return false;
        }
    }
}
