// Reads a bundle and checks it against its signature, and finds a player's arm of a release.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Security.Cryptography;
using System.Text;
using System.Text.RegularExpressions;

namespace Tiltyard.Monsters
{
    // Reads a file by its name, from a folder, an archive or a download. Returns null if it cannot.
    public delegate byte[] Files(string name);

    sealed class Refused : Exception
    {
        Refused(string why) : base(why) { }

        public static void Unless(bool holds, string why = "Its tables do not fit together.")
        {
            if (!holds) throw new Refused(why);
        }
    }

    sealed class Bundle
    {
        public const int Format = 1;

        public readonly string Id, Signer;
        public readonly Json Monster = new Json();
        public readonly byte[] Weights = new byte[0];

        // `trusted` is a public key in hex, or empty for any.
        public Bundle(Files files, string trusted)
        {
            byte[] found = files("manifest.json"), sealedWith = files("manifest.sig");
            Refused.Unless(found != null && sealedWith != null, "It has no manifest.");
            byte[] written = WithLineEndings(found, "\n");  // Manifests are signed so.
            string seal = Normalised(Encoding.ASCII.GetString(sealedWith));
            byte[] message = Encoding.ASCII.GetBytes("tiltyard bundle 1\n").Concat(written).ToArray();
            Refused.Unless(
                Regex.IsMatch(seal, @"\A[0-9a-f]{64} [0-9a-f]{128}\z")
                    && Ed25519.IsSigned(FromHex(seal.Substring(0, 64)), FromHex(seal.Substring(65)), message),
                "manifest.json does not match its signature.");
            Signer = seal.Substring(0, 64);
            Refused.Unless(
                trusted == "" || trusted == Signer,
                $"It is signed by {Signer}, which is not trusted. The trusted key is {trusted}.");
            Json manifest = Json.Parse(written), hashes = manifest["files"];
            Refused.Unless(manifest["format"].Whole == Format, "It needs a newer runtime.");
            foreach (string name in hashes.Keys)
            {
                byte[] content = name.IndexOfAny(new[] { '/', '\\', ':' }) < 0 ? files(name) : null;
                Refused.Unless(content != null, name + " is missing.");
                content = Restored(content, hashes[name].Text);
                Refused.Unless(
                    content != null,
                    found.Length == written.Length
                        ? name + " does not match its hash."
                        : $"Its line endings have been converted, as git does, and {name} cannot be restored.");
                if (name == "monster.json") Monster = Json.Parse(content);
                if (name == "weights.safetensors") Weights = content;
            }
            Id = Sha256(written).Substring(0, 12);
        }

        public static string ArmOf(Json release, string player)
        {
            string salt = release["salt"].Text;
            int percent = release["percent"].Whole;
            uint place = Convert.ToUInt32(Sha256(salt + ":" + player).Substring(0, 8), 16);
            string id = release[place % 100 < percent ? "candidate" : "stable"].Text;
            bool isSound = release["format"].Whole == Format && Regex.IsMatch(id, @"\A[0-9a-f]{12}\z")
                && salt != "" && release["label"].Text != "" && 0 <= percent && percent <= 100;
            Refused.Unless(isSound, "release.json is damaged or missing.");
            return id;
        }

        // Returns the text in lower case, without the blank space round it.
        public static string Normalised(string text) =>
            (text ?? "").Trim(' ', '\t', '\n', '\v', '\f', '\r').ToLowerInvariant();

        // Anybody can forge a signature for the key of all zeros, which is a likely placeholder.
        public static bool IsKeyName(string key) => Regex.IsMatch(key, @"\A(?!0{64})[0-9a-f]{64}\z");

        // A platform with no id to give gives one of these to all: nothing, "n/a", or a GUID of zeros.
        public static bool IsPlayerId(string player) => !Regex.IsMatch(Normalised(player), @"\A(n/a|[0-]{16,})?\z");

        public static byte[] ReadFile(string path)
        {
            try { return File.ReadAllBytes(path); }
            catch (Exception error) when (error is IOException || error is UnauthorizedAccessException) { return null; }
        }

        public static string Sha256(string text) => Sha256(Encoding.UTF8.GetBytes(text ?? ""));

        static string Sha256(byte[] bytes)
        {
            using (var hash = SHA256.Create()) return string.Concat(hash.ComputeHash(bytes).Select(one => one.ToString("x2")));
        }

        // Returns the content with the line endings that give it this hash, or null if none do.
        static byte[] Restored(byte[] content, string hash) =>
            Sha256(content) == hash
                ? content
                : new[] { "\n", "\r\n" }.Select(ending => WithLineEndings(content, ending)).FirstOrDefault(one => Sha256(one) == hash);

        static byte[] WithLineEndings(byte[] content, string ending)
        {
            var converted = new List<byte>(content.Length);
            for (int at = 0; at < content.Length; at++)
            {
                bool endsLine = content[at] == '\r' && at + 1 < content.Length && content[at + 1] == '\n';
                if (content[at] == '\n') converted.AddRange(Encoding.ASCII.GetBytes(ending));
                else if (!endsLine) converted.Add(content[at]);
            }
            return converted.ToArray();
        }

        static byte[] FromHex(string text) =>
            Enumerable.Range(0, text.Length / 2).Select(at => Convert.ToByte(text.Substring(2 * at, 2), 16)).ToArray();
    }
}
