// Attaches a running game to Tiltyard over TCP, as docs/editor.md describes. C# 7, with TiltyardGame.cs.
// Make one Tiltyard.Attachment, and call its Poll on every frame.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net;
using System.Net.Sockets;
using System.Security.Cryptography;
using System.Text;
using System.Threading;

namespace Tiltyard
{
    /// <summary>
    /// It connects whenever Tiltyard listens, makes the fights that are asked for, and afterwards disposes
    /// of those that are IDisposable. All of that happens inside Poll, on the caller's thread.
    /// </summary>
    public sealed class Attachment : IDisposable
    {
        /// <summary>The port of env.kwargs.listen.</summary>
        public int Port = 7000;
        public string Host = "127.0.0.1";
        /// <summary>The most fights that the game can host at once, or 0 for no limit.</summary>
        public int MostFights;
        /// <summary>Tiltyard's messages call the game this.</summary>
        public string Name = "";
        /// <summary>By default it is in TILTYARD_GAME_TOKEN, or else in the user's token file.</summary>
        public string Token;
#if UNITY_5_3_OR_NEWER // Unity's console does not show standard error.
        public Action<string> Log = message => UnityEngine.Debug.LogWarning("Tiltyard: " + message);
#else
        public Action<string> Log = message => Console.Error.WriteLine("Tiltyard: " + message);
#endif

        const int RetryMs = 500, RefusedMs = 5000, HandshakeMs = 10000;
        const int LargestHandshake = 1024, LargestFrame = 1 << 28;

        readonly string declaration;
        readonly MakeFight make;
        readonly Dictionary<int, Server> batches = new Dictionary<int, Server>();
        readonly Stopwatch clock = Stopwatch.StartNew();
        Connection connection;
        IPAddress[] addresses;
        int attempts;
        long due; // when to connect again, or else to give up on the handshake
        byte[] expectedProof;
        string lastLogged;

        public Attachment(string declaration, MakeFight make)
        {
            this.declaration = declaration;
            this.make = make;
        }

        public bool IsAttached { get; private set; }

        /// <summary>
        /// Answers what has arrived. While there are fights, it also waits up to so long for further
        /// requests, but it returns as soon as a fight awaits a frame.
        /// </summary>
        public void Poll(int milliseconds = 0)
        {
            long end = clock.ElapsedMilliseconds + milliseconds;
            try
            {
                if (connection == null && clock.ElapsedMilliseconds >= due) Connect();
                for (int wait = 0; connection != null;)
                {
                    if (connection.Wait(SendReplies() ? wait : 0)) Receive();
                    wait = (int)(end - clock.ElapsedMilliseconds);
                    if (!SendReplies() || batches.Count == 0 || wait <= 0) break;
                }
                if (connection != null && !IsAttached && clock.ElapsedMilliseconds > due) Dispose();
            }
            catch (SocketException)
            {
                if (IsAttached) lastLogged = null;
                Dispose();
            }
            catch (Exception error) when (error is InvalidDataException || error is IOException)
            {
                Dispose();
                due = clock.ElapsedMilliseconds + RefusedMs;
                if (error.Message != lastLogged) Log?.Invoke(error.Message);
                lastLogged = error.Message;
            }
        }

        /// <summary>Polls for ever, in a program that has no frame loop.</summary>
        public void Run()
        {
            while (true)
            {
                Poll(100);
                if (batches.Count == 0) Thread.Sleep(10);
            }
        }

        /// <summary>Ends the connection and the fights. Call it when play stops.</summary>
        public void Dispose()
        {
            connection?.Close();
            connection = null;
            expectedProof = null;
            IsAttached = false;
            due = clock.ElapsedMilliseconds + RetryMs;
            batches.Keys.ToList().ForEach(CloseBatch);
        }

        void CloseBatch(int number)
        {
            if (batches.TryGetValue(number, out Server batch) && batches.Remove(number)) batch.Close();
        }

        void Connect()
        {
            try { addresses = addresses ?? Dns.GetHostAddresses(Host); } // This may block, once.
            catch (SocketException) { throw new InvalidDataException($"There is no host {Host}."); }
            IPAddress address = addresses[attempts++ % addresses.Length];
            connection = new Connection(address.AddressFamily);
            due = clock.ElapsedMilliseconds + HandshakeMs;
            connection.Open(new IPEndPoint(address, Port));
        }

        void Receive()
        {
            connection.Receive();
            while (connection.NextSize is uint size)
            {
                if (size > (IsAttached ? LargestFrame : LargestHandshake)) throw NotTiltyard();
                if (!(connection.Take((int)size) is BinaryReader message)) return;
                if (IsAttached) Route(message);
                else if (expectedProof == null) Introduce(message);
                else CheckWelcome(message);
            }
        }

        void Introduce(BinaryReader greeting)
        {
            if (Encoding.ASCII.GetString(greeting.ReadBytes(8)) != "TILTYARD") throw NotTiltyard();
            if (greeting.ReadInt32() != Server.Version)
                throw new InvalidDataException("It speaks another version of the protocol.");
            byte[] theirs = greeting.ReadBytes(32), ours = new byte[32];
            using (var random = RandomNumberGenerator.Create()) random.GetBytes(ours);
            using (var hmac = new HMACSHA256(Encoding.UTF8.GetBytes(FindToken())))
            {
                Func<string, byte[]> proof = speaker =>
                    hmac.ComputeHash(Encoding.ASCII.GetBytes(speaker).Concat(theirs).Concat(ours).ToArray());
                expectedProof = proof("tiltyard");
                byte[] name = Encoding.UTF8.GetBytes(Name).Take(200).ToArray();
                connection.Queue(ours, proof("game"), Int(MostFights), Int(name.Length), name);
            }
        }

        void CheckWelcome(BinaryReader welcome)
        {
            if (welcome.ReadInt32() != 0) throw Refusal(welcome);
            byte[] proof = welcome.ReadBytes(LargestHandshake);
            // The time that this takes does not show where two proofs differ.
            int differences = proof.Zip(expectedProof, (given, wanted) => given ^ wanted).Sum();
            if (proof.Length != expectedProof.Length || differences != 0) throw NotTiltyard();
            IsAttached = true;
        }

        void Route(BinaryReader message)
        {
            int number = message.ReadInt32();
            switch ((Server.Request)message.ReadInt32())
            {
                case Server.Request.Close: CloseBatch(number); break;
                case Server.Request.TurnAway: throw Refusal(message);
                default:
                    if (!batches.ContainsKey(number)) batches[number] = new Server(declaration, make);
                    message.BaseStream.Position = 4;
                    batches[number].Begin(message);
                    break;
            }
        }

        /// <summary>Returns false if a reply has to wait for a frame.</summary>
        bool SendReplies()
        {
            foreach (var batch in batches.Where(batch => batch.Value.OwesReply))
                if (batch.Value.Reply() is byte[] reply) connection.Queue(Int(batch.Key), reply);
            connection.Send();
            return !batches.Values.Any(batch => batch.OwesReply);
        }

        string FindToken()
        {
            if ((Given(Token) ?? Variable("TILTYARD_GAME_TOKEN")) is string token) return token;
            string home = Variable("HOME") ?? Variable("USERPROFILE") ?? "";
            string file = Path.Combine(Variable("XDG_CONFIG_HOME") ?? Path.Combine(home, ".config"), "tiltyard", "game-token");
            return (File.Exists(file) ? Given(File.ReadAllText(file)) : null)
                ?? throw new InvalidDataException($"There is no token. Copy it to {file}.");
        }

        static string Given(string text) => string.IsNullOrWhiteSpace(text) ? null : text.Trim();
        static string Variable(string name) => Given(Environment.GetEnvironmentVariable(name));
        static byte[] Int(int number) => BitConverter.GetBytes(number);
        static Exception Refusal(BinaryReader message) =>
            new InvalidDataException(Encoding.UTF8.GetString(message.ReadBytes(message.ReadInt32())));
        Exception NotTiltyard() => new InvalidDataException($"The program at port {Port} is not the expected Tiltyard.");

        /// <summary>A socket that never blocks, and carries blocks. It throws SocketException when it ends.</summary>
        sealed class Connection
        {
            readonly Socket socket;
            readonly List<byte> received = new List<byte>(), unsent = new List<byte>();
            readonly byte[] buffer = new byte[65536];

            public Connection(AddressFamily family) { socket = new Socket(family, SocketType.Stream, ProtocolType.Tcp); }

            public void Open(IPEndPoint address)
            {
                socket.Blocking = false;
                socket.NoDelay = true;
                KeepAlive();
                try { socket.Connect(address); }
                catch (SocketException error) when (IsPending(error.SocketErrorCode)) { }
            }

            /// <summary>By default, the system takes two hours to notice that the other machine has gone.</summary>
            void KeepAlive()
            {
                const int IdleSeconds = 10, IntervalSeconds = 5;
                const SocketOptionName TcpKeepAliveTime = (SocketOptionName)3; // Only .NET has this name.
                socket.SetSocketOption(SocketOptionLevel.Socket, SocketOptionName.KeepAlive, true);
                byte[] values = new[] { 1, 1000 * IdleSeconds, 1000 * IntervalSeconds }.SelectMany(Int).ToArray();
                try { socket.IOControl(IOControlCode.KeepAliveValues, values, null); }
                catch (PlatformNotSupportedException) { socket.SetSocketOption(SocketOptionLevel.Tcp, TcpKeepAliveTime, IdleSeconds); }
                catch (SocketException) { } // The connection works without it.
            }

            public void Close() => socket.Close();

            /// <summary>Waits up to so long, and returns whether there is something to receive.</summary>
            public bool Wait(int milliseconds)
            {
                if (unsent.Count > 0) socket.Poll(1000 * milliseconds, SelectMode.SelectWrite);
                if (socket.Poll(unsent.Count > 0 ? 0 : 1000 * milliseconds, SelectMode.SelectRead)) return true;
                // Windows reports a connection that could not be made only in this way.
                if (socket.Poll(0, SelectMode.SelectError)) throw new SocketException((int)SocketError.NotConnected);
                return false;
            }

            public void Receive()
            {
                int count = socket.Receive(buffer, 0, buffer.Length, SocketFlags.None, out SocketError error);
                if (count > 0) received.AddRange(new ArraySegment<byte>(buffer, 0, count));
                else if (!IsPending(error)) throw new SocketException((int)SocketError.NotConnected);
            }

            public uint? NextSize =>
                received.Count < 4 ? (uint?)null : BitConverter.ToUInt32(received.GetRange(0, 4).ToArray(), 0);

            /// <summary>Returns the next block, or null if it has not arrived whole.</summary>
            public BinaryReader Take(int size)
            {
                if (received.Count - 4 < size) return null;
                var block = new MemoryStream(received.GetRange(4, size).ToArray());
                received.RemoveRange(0, 4 + size);
                return new BinaryReader(block);
            }

            /// <summary>Joins the parts into one block, for Send.</summary>
            public void Queue(params byte[][] parts)
            {
                unsent.AddRange(Int(parts.Sum(part => part.Length)));
                foreach (byte[] part in parts) unsent.AddRange(part);
            }

            /// <summary>Sends what the system will take. A connection that has ended shows in Receive.</summary>
            public void Send()
            {
                for (int count = 1; count > 0 && unsent.Count > 0; unsent.RemoveRange(0, Math.Max(count, 0)))
                {
                    count = Math.Min(unsent.Count, buffer.Length);
                    unsent.CopyTo(0, buffer, 0, count);
                    count = socket.Send(buffer, 0, count, SocketFlags.None, out SocketError _);
                }
            }

            static bool IsPending(SocketError error) => error == SocketError.WouldBlock || error == SocketError.InProgress;
        }
    }
}
