// For each line of two rows of flags, prints the first row's actions as the second narrows them.
using System;
using System.Linq;
using Tiltyard.Monsters;

static class ActionSets
{
    static void Main()
    {
        for (string line; (line = Console.ReadLine()) != null;)
        {
            bool[][] rows = line.Split(' ').Select(row => row.Select(flag => flag == '1').ToArray()).ToArray();
            var members = new int[rows[0].Length];
            var other = new ActionSet(members.Length, Enumerable.Range(0, members.Length).Where(action => rows[1][action]));
            ActionSet kept = new ActionSet(members.Length), left = new ActionSet(members.Length);
            kept.Read(rows[0].All(flag => flag) ? null : rows[0]);
            kept.CopyTo(left);
            kept.Keep(other);
            left.Exclude(other);
            Console.WriteLine(string.Join(" ", members.Take(kept.List(members))));
            Console.WriteLine(string.Join(" ", Enumerable.Range(-1, members.Length + 66).Where(left.Has)));
        }
    }
}
