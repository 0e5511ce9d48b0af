// The loops of Lanes, four floats at a time. Vector4 is the one type that both Mono and .NET turn into
// SIMD instructions. Mono keeps a vector in a register only until the next branch, and unrolls
// nothing, so the loops' bodies are written out.
using System.Numerics;
using System.Runtime.CompilerServices;

namespace Tiltyard.Monsters
{
    static unsafe class Simd
    {
        // Mono finds a field at a fixed offset, where it might multiply to find an element.
        struct Block
        {
            public Vector4 V0, V1, V2, V3, V4, V5, V6, V7;
        }

        public static void AddRows(float* sums, float* rows, Term* terms, Term* end)
        {
            for (; terms < end; terms += Lanes.Group)
            {
                AddGroup(
                    (Block*)sums,
                    new Vector4(terms[0].Value), new Vector4(terms[1].Value), new Vector4(terms[2].Value), new Vector4(terms[3].Value),
                    (Block*)(rows + terms[0].Row), (Block*)(rows + terms[1].Row), (Block*)(rows + terms[2].Row), (Block*)(rows + terms[3].Row));
            }
        }

        public static float Dot(float* one, float* other, int count)
        {
            var sum = new Vector4(0f);
            for (Block* a = (Block*)one, b = (Block*)other, end = (Block*)(one + count); a < end; a++, b++)
            {
                sum = sum + (a->V0 * b->V0 + a->V1 * b->V1 + (a->V2 * b->V2 + a->V3 * b->V3))
                    + (a->V4 * b->V4 + a->V5 * b->V5 + (a->V6 * b->V6 + a->V7 * b->V7));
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
        static void AddGroup(Block* sums, Vector4 a, Vector4 b, Vector4 c, Vector4 d, Block* ofA, Block* ofB, Block* ofC, Block* ofD)
        {
            sums->V0 = ofA->V0 * a + ofB->V0 * b + (ofC->V0 * c + ofD->V0 * d) + sums->V0;
            sums->V1 = ofA->V1 * a + ofB->V1 * b + (ofC->V1 * c + ofD->V1 * d) + sums->V1;
            sums->V2 = ofA->V2 * a + ofB->V2 * b + (ofC->V2 * c + ofD->V2 * d) + sums->V2;
            sums->V3 = ofA->V3 * a + ofB->V3 * b + (ofC->V3 * c + ofD->V3 * d) + sums->V3;
            sums->V4 = ofA->V4 * a + ofB->V4 * b + (ofC->V4 * c + ofD->V4 * d) + sums->V4;
            sums->V5 = ofA->V5 * a + ofB->V5 * b + (ofC->V5 * c + ofD->V5 * d) + sums->V5;
            sums->V6 = ofA->V6 * a + ofB->V6 * b + (ofC->V6 * c + ofD->V6 * d) + sums->V6;
            sums->V7 = ofA->V7 * a + ofB->V7 * b + (ofC->V7 * c + ofD->V7 * d) + sums->V7;
        }
    }
}
