// Reads a bundle and checks it against its signature, and finds a player's arm of a release.
using System;
using System.IO;
using System.Linq;
using System.Security.Cryptography;
using System.Text;
using System.Text.RegularExpressions;

namespace Tiltyard.Monsters
{
    // Gives the bytes of a file by its name, from a folder, an archive or a download. Null if it cannot.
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
            byte[] written = files("manifest.json"), sealedWith = files("manifest.sig");
            Refused.Unless(written != null && sealedWith != null, "It has no manifest.");
            string seal = Encoding.ASCII.GetString(sealedWith);
            byte[] message = Encoding.ASCII.GetBytes("tiltyard bundle 1\n").Concat(written).ToArray();
            Refused.Unless(
                Regex.IsMatch(seal, @"\A[0-9a-f]{64} [0-9a-f]{128}\z")
                    && Ed25519.IsSigned(FromHex(seal.Substring(0, 64)), FromHex(seal.Substring(65)), message),
                "manifest.json does not match its signature.");
            Signer = seal.Substring(0, 64);
            Refused.Unless(string.IsNullOrEmpty(trusted) || trusted == Signer, "Its signer is not trusted.");
            Json manifest = Json.Parse(written), hashes = manifest["files"];
            Refused.Unless(manifest["format"].Whole == Format, "It needs a newer runtime.");
            foreach (string name in hashes.Keys)
            {
                byte[] content = name.IndexOfAny(new[] { '/', '\\', ':' }) < 0 ? files(name) : null;
                Refused.Unless(content != null && Sha256(content) == hashes[name].Text, name + " does not match its hash.");
                if (name == "monster.json") Monster = Json.Parse(content);
                if (name == "weights.safetensors") Weights = content;
            }
            Id = Sha256(written).Substring(0, 12);
        }

        public static string ArmOf(Json release, string player)
        {
            uint place = Convert.ToUInt32(Sha256(release["salt"].Text + ":" + player).Substring(0, 8), 16);
            string id = release[place % 100 < release["percent"].Whole ? "candidate" : "stable"].Text;
            bool isSound = release["format"].Whole == Format && Regex.IsMatch(id, @"\A[0-9a-f]{12}\z");
            Refused.Unless(isSound, "release.json is damaged or missing.");
            return id;
        }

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

        static byte[] FromHex(string text) =>
            Enumerable.Range(0, text.Length / 2).Select(at => Convert.ToByte(text.Substring(2 * at, 2), 16)).ToArray();
    }
}
