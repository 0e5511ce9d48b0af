// As much JSON as a bundle needs, whatever the culture. What is absent reads as zero, or as empty.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Text;

namespace Tiltyard.Monsters
{
    sealed class Json
    {
        const int Deepest = 160;
        static readonly Json Absent = new Json();

        public double Number;
        public string Text = "";
        public readonly List<Json> Items = new List<Json>();
        public readonly List<string> Keys = new List<string>();  // of an object, one for each item

        public Json this[int place] => place >= 0 && place < Items.Count ? Items[place] : Absent;
        public Json this[string key] => this[Keys.IndexOf(key)];
        public int Whole => (int)Math.Max(-1e9, Math.Min(1e9, Number));
        public int[] Wholes => Items.Select(item => item.Whole).ToArray();
        public float[] Floats => Items.Select(item => (float)item.Number).ToArray();
        public double[] Doubles => Items.Select(item => item.Number).ToArray();
        public string[] Texts => Items.Select(item => item.Text).ToArray();

        public static Json Parse(byte[] bytes) => Parse(Encoding.UTF8.GetString(bytes ?? new byte[0]));

        // Returns an empty value if the text is not JSON.
        public static Json Parse(string source)
        {
            try { return new Reader { Source = source ?? "" }.Value(0); }
            catch (Exception error) when (error is FormatException || error is OverflowException) { return Absent; }
        }

        public static string Write(string text)
        {
            if (text == null) return "null";
            var written = new StringBuilder("\"");
            foreach (char letter in text)
            {
                bool isPlain = letter >= ' ' && letter != '"' && letter != '\\';
                written.Append(isPlain ? letter.ToString() : "\\u" + ((int)letter).ToString("x4"));
            }
            return written.Append('"').ToString();
        }

        public static string Write(double? number, int digits = 9) =>
            number?.ToString("G" + digits, CultureInfo.InvariantCulture) ?? "null";

        // Each value is JSON already.
        public static string Object(IEnumerable<string> keys, IEnumerable<string> values) =>
            "{" + string.Join(", ", keys.Zip(values, (key, value) => Write(key) + ": " + value)) + "}";

        sealed class Reader
        {
            public string Source;
            int place;

            public Json Value(int depth)
            {
                var value = new Json();
                if (depth > Deepest) throw new FormatException();
                if (Take("\"")) value.Text = Text();
                else if (Take("{")) Members(value, "}", depth);
                else if (Take("[")) Members(value, "]", depth);
                else if (Take("true")) value.Number = 1;
                else if (!Take("null") && !Take("false")) value.Number = Number();
                return value;
            }

            void Members(Json value, string end, int depth)
            {
                if (Take(end)) return;
                do
                {
                    if (end == "}")
                    {
                        Expect("\"");
                        value.Keys.Add(Text());
                        Expect(":");
                    }
                    value.Items.Add(Value(depth + 1));
                } while (Take(","));
                Expect(end);
            }

            double Number()
            {
                int first = place;
                while (place < Source.Length && "+-.eE0123456789".IndexOf(Source[place]) >= 0) place++;
                return double.Parse(Source.Substring(first, place - first), CultureInfo.InvariantCulture);
            }

            string Text()
            {
                var text = new StringBuilder();
                for (char letter; (letter = Next()) != '"'; text.Append(letter))
                {
                    if (letter != '\\') continue;
                    int known = "bfnrt".IndexOf(letter = Next());
                    if (letter == 'u') letter = (char)int.Parse($"{Next()}{Next()}{Next()}{Next()}", NumberStyles.HexNumber);
                    else if (known >= 0) letter = "\b\f\n\r\t"[known];
                }
                return text.ToString();
            }

            char Next()
            {
                if (place == Source.Length) throw new FormatException();
                return Source[place++];
            }

            void Expect(string word)
            {
                if (!Take(word)) throw new FormatException();
            }

            bool Take(string word)
            {
                while (place < Source.Length && char.IsWhiteSpace(Source[place])) place++;
                bool isNext = string.CompareOrdinal(Source, place, word, 0, word.Length) == 0;
                if (isNext) place += word.Length;
                return isNext;
            }
        }
    }
}
