// The loops of Lanes, four floats at a time. Vector4 is the one type that both Mono and .NET turn into
// SIMD instructions. Mono keeps a vector in a register only until the next branch, and unrolls
// nothing, so the loops' bodies are written out.
using System.Numerics;
using System.Runtime.CompilerServices;

namespace Tiltyard.Monsters
{
    static unsafe class Simd
    {
        public static void AddRows(Vector4* sums, float* rows, Term* terms, Term* end)
        {
            for (; terms < end; terms += Lanes.Group)
            {
                AddGroup(
                    sums,
                    new Vector4(terms[0].Value), new Vector4(terms[1].Value), new Vector4(terms[2].Value), new Vector4(terms[3].Value),
                    (Vector4*)(rows + terms[0].Row), (Vector4*)(rows + terms[1].Row), (Vector4*)(rows + terms[2].Row), (Vector4*)(rows + terms[3].Row));
            }
        }

        public static float Dot(Vector4* one, Vector4* other, int count)
        {
            var sum = new Vector4(0f);
            for (Vector4* end = one + count / 4; one < end; one += 4, other += 4)
            {
                sum += one[0] * other[0] + one[1] * other[1] + (one[2] * other[2] + one[3] * other[3]);
            }
            return sum.X + sum.Y + sum.Z + sum.W;
        }

        public static void AddScaled(Vector4* sums, float factor, Vector4* values, int count)
        {
            var factors = new Vector4(factor);
            for (Vector4* end = sums + count / 4; sums < end; sums++, values++) *sums = *values * factors + *sums;
        }

        public static void Rectify(Vector4* values, int count)
        {
            var zero = new Vector4(0f);
            for (Vector4* end = values + count / 4; values < end; values += 2)
            {
                values[0] = Vector4.Max(zero, values[0]);  // This order keeps a NaN.
                values[1] = Vector4.Max(zero, values[1]);
            }
        }

        // Mono gives registers to the arguments of an inlined method, where locals would lie on the stack.
        [MethodImpl(MethodImplOptions.AggressiveInlining)]
        static void AddGroup(Vector4* sums, Vector4 a, Vector4 b, Vector4 c, Vector4 d, Vector4* ofA, Vector4* ofB, Vector4* ofC, Vector4* ofD)
        {
            sums[0] = ofA[0] * a + ofB[0] * b + (ofC[0] * c + ofD[0] * d) + sums[0];
            sums[1] = ofA[1] * a + ofB[1] * b + (ofC[1] * c + ofD[1] * d) + sums[1];
            sums[2] = ofA[2] * a + ofB[2] * b + (ofC[2] * c + ofD[2] * d) + sums[2];
            sums[3] = ofA[3] * a + ofB[3] * b + (ofC[3] * c + ofD[3] * d) + sums[3];
            sums[4] = ofA[4] * a + ofB[4] * b + (ofC[4] * c + ofD[4] * d) + sums[4];
            sums[5] = ofA[5] * a + ofB[5] * b + (ofC[5] * c + ofD[5] * d) + sums[5];
            sums[6] = ofA[6] * a + ofB[6] * b + (ofC[6] * c + ofD[6] * d) + sums[6];
            sums[7] = ofA[7] * a + ofB[7] * b + (ofC[7] * c + ofD[7] * d) + sums[7];
        }
    }
}
