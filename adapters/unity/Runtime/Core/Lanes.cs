// The network's inner loops. The plain ones here define the result, and those of Simd add in the same
// order. Every count is a whole number of blocks, except that AddScaled takes any multiple of 4.
using System;
using System.Diagnostics;
using System.Numerics;

namespace Tiltyard.Monsters
{
    static unsafe class Lanes
    {
        public const int Block = 32;  // Every vector is padded with zeros to whole blocks.
        public const int Group = 4;   // the rows that are added in one pass over a block
        public const int Line = 16;   // the floats in a cache line

        // Where Vector4 is emulated, it is many times slower than the plain loops. Some versions of Mono
        // accelerate it and say that they do not, so only a trial can tell.
        static readonly bool HasSimd = Vector.IsHardwareAccelerated || TicksTaken(withSimd: true) < TicksTaken(withSimd: false);

        // This makes the trial happen while a bundle loads, and not in the middle of a frame.
        static Lanes() { }

        public static int Padded(int count) => (count + Block - 1) / Block * Block;

        // Returns the start of the next cache line. An array needs Line floats to spare for this.
        public static float* Aligned(float* values) => values + (-(long)values >> 2 & Line - 1);

        // Adds the rows that the terms name, each times its value, to one block of sums.
        public static void AddRows(float* sums, float* rows, Term* terms, Term* end)
        {
            if (HasSimd) Simd.AddRows(sums, rows, terms, end);
            else AddRowsPlainly(sums, rows, terms, end);
        }

        public static float Dot(float* one, float* other, int count)
        {
            if (HasSimd) return Simd.Dot(one, other, count);
            float total = 0;
            for (int lane = 0; lane < 4; lane++)
            {
                float sum = 0;
                for (float* a = one + lane, b = other + lane, end = one + count; a < end; a += Block, b += Block)
                {
                    sum = sum + (a[0] * b[0] + a[4] * b[4] + (a[8] * b[8] + a[12] * b[12]))
                        + (a[16] * b[16] + a[20] * b[20] + (a[24] * b[24] + a[28] * b[28]));
                }
                total += sum;
            }
            return total;
        }

        public static void AddScaled(float* sums, float factor, float* values, int count)
        {
            if (HasSimd) Simd.AddScaled((Vector4*)sums, factor, (Vector4*)values, count);
            else for (int at = 0; at < count; at++) sums[at] += values[at] * factor;
        }

        public static void Rectify(float* values, int count)
        {
            if (HasSimd) Simd.Rectify((Vector4*)values, count);
            else for (int at = 0; at < count; at++) values[at] = values[at] < 0 ? 0 : values[at];
        }

        // A struct is copied quickly with or without SIMD.
        public static void Copy(float* values, float* into, int count)
        {
            for (Vector4* from = (Vector4*)values, to = (Vector4*)into, end = from + count / 4; from < end; from += 2, to += 2)
            {
                to[0] = from[0];
                to[1] = from[1];
            }
        }

        static void AddRowsPlainly(float* sums, float* rows, Term* terms, Term* end)
        {
            for (; terms < end; terms += Group)
            {
                float a = terms[0].Value, b = terms[1].Value, c = terms[2].Value, d = terms[3].Value;
                float* ofA = rows + terms[0].Row, ofB = rows + terms[1].Row, ofC = rows + terms[2].Row, ofD = rows + terms[3].Row;
                for (float* sum = sums; sum < sums + Block; sum += 4, ofA += 4, ofB += 4, ofC += 4, ofD += 4)
                {
                    sum[0] += ofA[0] * a + ofB[0] * b + (ofC[0] * c + ofD[0] * d);
                    sum[1] += ofA[1] * a + ofB[1] * b + (ofC[1] * c + ofD[1] * d);
                    sum[2] += ofA[2] * a + ofB[2] * b + (ofC[2] * c + ofD[2] * d);
                    sum[3] += ofA[3] * a + ofB[3] * b + (ofC[3] * c + ofD[3] * d);
                }
            }
        }

        // The least of several times leaves out the compiler's work, and any interruption.
        static long TicksTaken(bool withSimd)
        {
            const int Rows = 1024, Trials = 5;
            long least = long.MaxValue;
            fixed (float* sums = new float[Block], row = new float[Block])
            fixed (Term* terms = new Term[Rows])
            {
                for (int trial = 0; trial < Trials; trial++)
                {
                    long began = Stopwatch.GetTimestamp();
                    if (withSimd) Simd.AddRows(sums, row, terms, terms + Rows);
                    else AddRowsPlainly(sums, row, terms, terms + Rows);
                    least = Math.Min(least, Stopwatch.GetTimestamp() - began);
                }
            }
            return least;
        }
    }
}
