// As little of Unity as the package uses, and a scene: prints a climber's actions, a tick at a time.
using System;
using System.IO;
using System.Linq;
using System.Reflection;
using Tiltyard.Monsters;

namespace UnityEngine
{
    public class MonoBehaviour
    {
        public object Neighbour;
        public T GetComponent<T>() => (T)Neighbour;
        public static T FindAnyObjectByType<T>() => default(T);
    }

    public class TooltipAttribute : Attribute { public TooltipAttribute(string text) { } }
    public static class SystemInfo { public static string deviceUniqueIdentifier = Environment.GetEnvironmentVariable("DEVICE_ID"); }
    public static class Time { public static float deltaTime; }
    public static class Application { public static string streamingAssetsPath = "", persistentDataPath; }

    // Each value is in a file once it has been saved.
    public static class PlayerPrefs
    {
        static Action unsaved = () => { };

        public static string GetString(string key, string absent) => File.Exists(key) ? File.ReadAllText(key) : absent;
        public static void SetString(string key, string value) => unsaved += () => File.WriteAllText(key, value);
        public static void Save() => unsaved();
    }

    public static class Debug
    {
        public static void LogError(object message) => Console.WriteLine(message);
        public static void LogWarning(object message) => Console.WriteLine(message);
    }
}

class Climber : IMonsterBody
{
    public MonsterAIController Controller;
    int ticks;

    public void Sense(Layout layout, ref State state)
    {
        state.Own[layout.Own.ToList().IndexOf("world.wind")] = 0.5f;
        state.Legal[2] = ticks != 1;
    }

    public void Act(int action, string name)
    {
        Console.WriteLine(name);
        if (++ticks == 3) Controller.EndFight(Outcome.Won, 5);
    }

    static void Send(object to, string message) =>
        to.GetType().GetMethod(message, BindingFlags.NonPublic | BindingFlags.Instance).Invoke(to, null);

    static void Main(string[] arguments)
    {
        UnityEngine.Application.persistentDataPath = ".";
        UnityEngine.Time.deltaTime = 0.03f;
        var director = new MonsterDirector { Folder = arguments[0], DeadlineMs = 0, RecordingFolder = "Recordings" };
        director.TrustedKey = arguments[1];
        director.AnySigner = arguments[2] == "any";
        var body = new Climber();
        body.Controller = new MonsterAIController { Director = director, Neighbour = body, SuitsThePlayer = false };
        foreach (string message in new[] { "OnEnable", "OnDisable", "OnEnable" }) Send(body.Controller, message);  // as in a pool
        Send(director, "Awake");
        for (int frame = 0; frame < 20; frame++) Send(director, "Update");
        Send(body.Controller, "OnDisable");
    }
}
