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
        [Tooltip("By default, any in the scene")]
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

        // This is true from BeginFight on. The monster stands still until the director has a bundle.
        public bool IsFighting { get; private set; }

        void OnEnable()
        {
            if (FightsAtOnce) BeginFight();
        }

        void OnDisable() => EndFight(Outcome.Left);

        public void BeginFight()
        {
            if (IsFighting) return;
            body = GetComponent<IMonsterBody>();
            if (Director == null) Director = FindAnyObjectByType<MonsterDirector>();  // A prefab cannot name it.
            IsFighting = body != null && Director != null;
            if (IsFighting) Director.Add(this);
            else Debug.LogError("A monster needs an IMonsterBody, and a MonsterDirector.");
        }

        public void EndFight(Outcome outcome, float? rating = null, string broken = null)
        {
            if (!IsFighting) return;
            IsFighting = false;
            Director.Remove(this);
            Director.Runtime.End(state.Npc, outcome, rating, broken);
            state.Npc = 0;
        }

        internal State Look()
        {
            Layout layout = Director.Runtime.Layout;
            if (!IsFighting) return default(State);
            if (state.Npc == 0)
            {
                state.Npc = Director.Runtime.Begin(Director.Player, SuitsThePlayer ? (float?)null : 1, IsRemote);
                state.Own = new float[layout.Own.Count];
                state.Entities = new float[MostEntities * layout.Entity.Count];
                state.Legal = new bool[layout.Actions.Count];
            }
            for (int action = 0; action < state.Legal.Length; action++) state.Legal[action] = true;
            state.EntityCount = 0;
            body.Sense(layout, ref state);
            return state;
        }

        internal void Do(int action)
        {
            if (state.Npc != 0 && action != MonsterRuntime.NoAction) body.Act(action, Director.Runtime.Layout.Actions[action]);
        }
    }
}
