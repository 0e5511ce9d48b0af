// Checks an Ed25519 signature (RFC 8032), which neither Unity nor .NET can. It handles no secret.
// It accepts exactly what OpenSSL does, so that every runtime gives a bundle the same answer.
using System.Linq;
using System.Numerics;
using System.Security.Cryptography;

namespace Tiltyard.Monsters
{
    static class Ed25519
    {
        static readonly BigInteger P = BigInteger.Pow(2, 255) - 19;
        static readonly BigInteger Order = BigInteger.Pow(2, 252) + BigInteger.Parse("27742317777372353535851937790883648493");
        static readonly BigInteger D = Over(-121665, 121666);

        public static bool IsSigned(byte[] key, byte[] signature, byte[] message)
        {
            if (key.Length != 32 || signature.Length != 64) return false;
            byte[] r = signature.Take(32).ToArray();
            BigInteger s = Number(signature.Skip(32).ToArray()), challenge;
            Point signer = Point.Read(Number(key));
            if (signer == null || s >= Order) return false;
            using (var hash = SHA512.Create()) challenge = Number(hash.ComputeHash(r.Concat(key).Concat(message).ToArray()));
            // Comparing the encodings refuses an R that is written in any but its canonical form.
            return Point.Read(Over(4, 5)).Times(s).Plus(signer.Negated().Times(challenge % Order)).Written() == Number(r);
        }

        static BigInteger Number(byte[] lowestFirst) => new BigInteger(lowestFirst.Concat(new byte[1]).ToArray());
        static BigInteger Mod(BigInteger number) => (number % P + P) % P;
        static BigInteger Over(BigInteger top, BigInteger bottom) => Mod(top * BigInteger.ModPow(Mod(bottom), P - 2, P));

        // A point on -x^2 + y^2 = 1 + d x^2 y^2, at (X / Z, Y / Z).
        sealed class Point
        {
            public BigInteger X = 0, Y = 1, Z = 1;

            public static Point Read(BigInteger written)
            {
                BigInteger y = written % BigInteger.Pow(2, 255), xx = Over(y * y - 1, D * y * y + 1);
                BigInteger x = BigInteger.ModPow(xx, (P + 3) / 8, P);
                if (x * x % P != xx) x = x * BigInteger.ModPow(2, (P - 1) / 4, P) % P;
                if (x * x % P != xx) return null;
                return new Point { X = x.IsEven == (written == y) ? x : P - x, Y = y };
            }

            public BigInteger Written() => Over(Y, Z) + (Over(X, Z).IsEven ? 0 : BigInteger.Pow(2, 255));

            public Point Negated() => new Point { X = -X, Y = Y, Z = Z };

            public Point Plus(Point other)
            {
                BigInteger zz = Z * other.Z % P, xx = X * other.X % P, yy = Y * other.Y % P, twist = D * xx * yy % P;
                BigInteger underX = zz * zz % P + twist, underY = zz * zz % P - twist;
                return new Point
                {
                    X = zz * (X * other.Y + Y * other.X) * underY % P,
                    Y = zz * (yy + xx) * underX % P,
                    Z = underX * underY % P,
                };
            }

            public Point Times(BigInteger number)
            {
                Point sum = new Point(), doubled = this;
                for (; !number.IsZero; number >>= 1, doubled = doubled.Plus(doubled))
                {
                    if (!number.IsEven) sum = sum.Plus(doubled);
                }
                return sum;
            }
        }
    }
}
