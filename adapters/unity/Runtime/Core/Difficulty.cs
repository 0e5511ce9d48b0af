// A player's skill, the level that suits it, and what a lower level does to a monster.
using System;
using System.Linq;

namespace Tiltyard.Monsters
{
    // A player's skill, which the game should save.
    [Serializable]
    public sealed class Player
    {
        public string Id = "", Setting = "normal";
        public double Skill;
        public int Fights;
        public double Target;  // the share of fights to win. Above 0, it takes the place of the setting.
    }

    struct Temper
    {
        public int Level, Wait, Wheel;
    }

    sealed class Difficulty
    {
        public const int Full = 1000;  // Levels are whole thousandths, so that every runtime agrees.
        const double FirstStep = 1.2, LeastStep = 0.25, Settling = 8, Slack = 1;

        readonly Json targets;
        readonly double[] strengths;
        readonly ActionSet risky, riskyOrAggressive;
        readonly int slowest, turn;

        public Difficulty(Json monster, Layout layout)
        {
            Json own = monster["difficulty"];
            targets = own["targets"];
            strengths = own["strengths"].Doubles;
            risky = layout.SetOf(own["risky"].Wholes);
            riskyOrAggressive = layout.SetOf(own["risky"].Wholes.Concat(own["aggressive"].Wholes));
            slowest = own["slowest_ticks"].Whole;
            turn = own["turn"].Whole;
            Layout.Below(new[] { slowest, turn }, 1000000);
            Refused.Unless(strengths.Length > 1);
        }

        public int Level(Player player)
        {
            double wanted = Skill(player) - Odds(player);
            if (wanted <= strengths[0]) return 0;
            for (int at = 1; at < strengths.Length; at++)
            {
                if (wanted >= strengths[at]) continue;
                double place = at - (strengths[at] - wanted) / (strengths[at] - strengths[at - 1]);
                return (int)(place * Full / (strengths.Length - 1) + 0.5);
            }
            return Full;
        }

        public void Record(Player player, bool won)
        {
            int last = strengths.Length - 1;
            double place = 1.0 * Level(player) * last / Full;
            int at = Math.Min((int)place, last - 1);
            double strength = strengths[at] + (place - at) * (strengths[at + 1] - strengths[at]);
            double expected = (1 + Math.Tanh((Skill(player) - strength) / 2)) / 2;
            double step = Math.Max(LeastStep, FirstStep * Settling / (Settling + Math.Max(player.Fights, 0)));
            double moved = Skill(player) + step * ((won ? 1 : 0) - expected), aim = Odds(player);
            player.Skill = Math.Min(Math.Max(moved, strengths[0] + aim - Slack), strengths[last] + aim + Slack);
            player.Fights++;
        }

        // Masks aggressive actions on some ticks, and risky ones on more, as the level falls.
        public void HoldBack(ref Temper temper, ActionSet allowed)
        {
            if (temper.Wheel >= temper.Level * temper.Level / Full)
            {
                allowed.Exclude(temper.Wheel >= temper.Level ? riskyOrAggressive : risky);
            }
            temper.Wheel = (temper.Wheel + turn) % Full;
        }

        // Says whether the network runs on this tick. If not, the NPC reuses its last output.
        public bool Reacts(ref Temper temper)
        {
            int rate = Full * Full / (Full + (Full - temper.Level) * slowest);
            int wait = temper.Wait == 0 ? 0 : temper.Wait - rate;
            temper.Wait = wait <= 0 ? wait + Full : wait;
            return wait <= 0;
        }

        static double Skill(Player player) => Layout.IsFinite(player.Skill) ? player.Skill : 0;

        // An unknown setting means that the player should win half of the fights.
        double Odds(Player player)
        {
            double share = player.Target;
            for (int at = 0; !(share > 0) && at < targets.Keys.Count; at++)
            {
                if (string.Equals(targets.Keys[at], player.Setting, StringComparison.OrdinalIgnoreCase)) share = targets[at].Number;
            }
            share = share > 0 ? Math.Min(Math.Max(share, 0.01), 0.99) : 0.5;
            return Math.Log(share / (1 - share));
        }
    }
}
