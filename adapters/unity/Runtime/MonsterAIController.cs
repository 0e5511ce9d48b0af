using UnityEngine;

namespace Tiltyard.Monsters
{
    // The game's side of a monster, on the same GameObject as its controller.
    public interface IMonsterBody
    {
        // Fills the arrays, in the order of the layout's names, and sets EntityCount.
        void Sense(Layout layout, ref State state);

        // `name` is the action's path, such as Burst/MeleeCombo/Swing.
        void Act(int action, string name);
    }

    public sealed class MonsterAIController : MonoBehaviour
    {
        public MonsterDirector Director;
        [Tooltip("Otherwise the game calls BeginFight")]
        public bool FightsAtOnce = true;
        [Tooltip("Otherwise it is at its best, whoever plays")]
        public bool SuitsThePlayer = true;
        [Tooltip("A boss that asks the director's Runtime.Remote first")]
        public bool IsRemote;
        public int MostEntities = 32;

        IMonsterBody body;
        State state;

        public bool IsFighting => state.Npc != 0;

        void Start()
        {
            if (FightsAtOnce) BeginFight();
        }

        void OnDisable() => EndFight(Outcome.Left);

        public void BeginFight()
        {
            body = GetComponent<IMonsterBody>();
            Layout layout = Director == null ? null : Director.Runtime.Layout;
            if (body == null || layout == null) Debug.LogError("A monster needs an IMonsterBody, and a director with a bundle.");
            if (body == null || layout == null || IsFighting) return;
            state = new State
            {
                Npc = Director.Runtime.Begin(Director.Player, SuitsThePlayer ? (float?)null : 1, IsRemote),
                Own = new float[layout.Own.Count],
                Entities = new float[MostEntities * layout.Entity.Count],
                Legal = new bool[layout.Actions.Count],
            };
            Director.Add(this);
        }

        public void EndFight(Outcome outcome, float? rating = null, string broken = null)
        {
            if (!IsFighting) return;
            Director.Remove(this);
            Director.Runtime.End(state.Npc, outcome, rating, broken);
            state.Npc = 0;
        }

        internal State Look()
        {
            for (int action = 0; action < state.Legal.Length; action++) state.Legal[action] = true;
            state.EntityCount = 0;
            if (IsFighting) body.Sense(Director.Runtime.Layout, ref state);
            return state;
        }

        internal void Do(int action)
        {
            if (IsFighting && action != MonsterRuntime.NoAction) body.Act(action, Director.Runtime.Layout.Actions[action]);
        }
    }
}
