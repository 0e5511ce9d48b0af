using System;
using System.Collections.Generic;
using System.IO;
using UnityEngine;

namespace Tiltyard.Monsters
{
    // A scene has one for each species. It holds the bundle, and decides for its monsters in one batch.
    public sealed class MonsterDirector : MonoBehaviour
    {
        const string InstallIdKey = "Tiltyard.InstallId";  // in PlayerPrefs

        [Tooltip("A bundle, or a release's channel, below StreamingAssets")]
        public string Folder = "monster";
        [Tooltip("The public key that `tiltyard bundle check` prints")]
        public string TrustedKey = "";
        [Tooltip("With no key, load a bundle whoever signed it. A release always needs the key.")]
        public bool AnySigner;
        [Tooltip("For all of a tick's decisions. The script acts for those that come later.")]
        public float DeadlineMs = 4;
        [Tooltip("Below persistentDataPath, for the game to upload. Empty for no telemetry.")]
        public string TelemetryFolder = "telemetry";
        [Tooltip("Below persistentDataPath, for the studio: a line for each decision. Empty for no recording.")]
        public string RecordingFolder = "";

        // This is not saved in the scene, or all players would share an id. The device's id is the default.
        [NonSerialized] public Player Player = new Player();
        public readonly MonsterRuntime Runtime = new MonsterRuntime();

        readonly List<MonsterAIController> monsters = new List<MonsterAIController>();
        MonsterAIController[] acting = new MonsterAIController[0];
        State[] states = new State[0];
        int[] actions = new int[0];
        float waited;

        void Awake()
        {
            PassOnTrust();
            Runtime.DeadlineMs = DeadlineMs;
            if (TelemetryFolder != "") Runtime.Telemetry = NewFile(TelemetryFolder, "fights");
            if (RecordingFolder != "") Runtime.Recording = NewFile(RecordingFolder, "recording");
            if (Folder != "") Load(MonsterRuntime.Folder(Path.Combine(Application.streamingAssetsPath, Folder)));
        }

        // Call it again whenever the game has fetched the channel anew.
        public bool Load(Files files)
        {
            PassOnTrust();
            if (!Bundle.IsPlayerId(Player.Id)) Player.Id = DeviceId();
            string refusal = files("release.json") == null ? Runtime.Load(files) : Runtime.Follow(files, Player.Id);
            if (refusal != null) Debug.LogError("The monster's bundle is refused. " + refusal);
            return refusal == null;
        }

        internal void Add(MonsterAIController monster)
        {
            monsters.Add(monster);
            if (monsters.Count <= states.Length) return;
            Array.Resize(ref acting, 2 * monsters.Count);
            Array.Resize(ref states, acting.Length);
            Array.Resize(ref actions, acting.Length);
        }

        internal void Remove(MonsterAIController monster) => monsters.Remove(monster);

        void Update()
        {
            if (Runtime.Layout == null) return;
            float tick = Runtime.Layout.TickMs / 1000f;
            if ((waited += Time.deltaTime) < tick) return;
            waited = Math.Min(waited - tick, tick);  // A long frame is not made up for.
            int count = monsters.Count;
            monsters.CopyTo(acting);  // Acting may end a fight, or begin one.
            for (int at = 0; at < count; at++) states[at] = acting[at].Look();
            Runtime.Decide(states, count, actions);
            for (int at = 0; at < count; at++) acting[at].Do(actions[at]);
        }

        // An empty field leaves alone a key that the game has given to Runtime itself.
        void PassOnTrust()
        {
            if (!string.IsNullOrWhiteSpace(TrustedKey)) Runtime.TrustedKey = TrustedKey;
            Runtime.AnySigner = AnySigner;
        }

        // Where the platform has no id, as on WebGL, a random one is kept for this installation.
        static string DeviceId()
        {
            if (Bundle.IsPlayerId(SystemInfo.deviceUniqueIdentifier)) return SystemInfo.deviceUniqueIdentifier;
            string id = PlayerPrefs.GetString(InstallIdKey, "");
            if (Bundle.IsPlayerId(id)) return id;
            PlayerPrefs.SetString(InstallIdKey, id = Guid.NewGuid().ToString("N"));
            PlayerPrefs.Save();
            return id;
        }

        static Action<string> NewFile(string folder, string name)
        {
            string file = Path.Combine(Application.persistentDataPath, folder, $"{name}-{Guid.NewGuid():N}.jsonl");
            return line => Append(file, line);
        }

        static void Append(string file, string line)
        {
            try
            {
                Directory.CreateDirectory(Path.GetDirectoryName(file));
                File.AppendAllText(file, line + "\n");
            }
            catch (Exception error) when (error is IOException || error is UnauthorizedAccessException)
            {
                Debug.LogWarning("A line of telemetry or of a recording is lost. " + error.Message);
            }
        }
    }
}
