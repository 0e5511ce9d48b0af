# The TCP connection to Tiltyard: its handshake, its blocks, and trying again when it ends.

const Compat = preload("compat.gd")

const VERSION = 1
const LARGEST_BLOCK = 268435456
const LARGEST_GREETING = 1024
const RETRY_SECONDS = 0.5
const REFUSED_SECONDS = 5.0
const HANDSHAKE_SECONDS = 10.0

enum State { CLOSED, CONNECTING, AWAITING_CHALLENGE, AWAITING_PROOF, ATTACHED }

var state = State.CLOSED
var problem = ""  # why the last connection was refused

var _client
var _peer = StreamPeerTCP.new()
var _deadline = 0  # when to try again, or to give up a handshake, in microseconds
var _expected_proof
var _block = null  # the block that is arriving
var _missing = 0  # its bytes that have not arrived


func _init(client):
	_client = client


# Connects, shakes hands and notices a lost connection, without ever waiting.
func update():
	if state == State.CLOSED:
		if Compat.microseconds() >= _deadline:
			_enter(State.CONNECTING, HANDSHAKE_SECONDS)
			_peer.connect_to_host(_client.host, _client.port)
		return
	if _peer.has_method("poll"):
		_peer.call("poll")
	var status = _peer.get_status()
	var is_late = state != State.ATTACHED and Compat.microseconds() > _deadline
	if is_late or not status in [_peer.STATUS_CONNECTING, _peer.STATUS_CONNECTED]:
		close()
	elif state == State.CONNECTING and status == _peer.STATUS_CONNECTED:
		_peer.set_no_delay(true)
		state = State.AWAITING_CHALLENGE
	elif state == State.AWAITING_CHALLENGE or state == State.AWAITING_PROOF:
		var block = receive()
		if block != null and state == State.AWAITING_CHALLENGE:
			_prove(block)
		elif block != null:
			_check_proof(block)


func is_attached():
	return state == State.ATTACHED


# Returns the next whole block as a StreamPeerBuffer, or null.
func receive():
	if _block == null:
		if _peer.get_available_bytes() < 4:
			return null
		_missing = _peer.get_u32()
		if _missing > (LARGEST_BLOCK if is_attached() else LARGEST_GREETING):
			close("What answers there is not Tiltyard.")
			return null
		_block = StreamPeerBuffer.new()
	var count = int(min(_missing, _peer.get_available_bytes()))
	if count > 0:
		_block.put_data(_peer.get_data(count)[1])
		_missing -= count
	if _missing > 0:
		return null
	var block = _block
	_block = null
	block.seek(0)
	return block


func send(buffer):
	var block = StreamPeerBuffer.new()
	block.put_u32(buffer.get_size())
	block.put_data(buffer.data_array)
	if state != State.CLOSED and _peer.put_data(block.data_array) != OK:
		close()


func close(refusal = ""):
	_peer.disconnect_from_host()
	_block = null
	problem = refusal
	_enter(State.CLOSED, REFUSED_SECONDS if refusal != "" else RETRY_SECONDS)


func _enter(next_state, seconds):
	state = next_state
	_deadline = Compat.microseconds() + int(seconds * 1e6)


func _prove(greeting):
	if greeting.get_size() < 44 or greeting.get_string(8) != "TILTYARD":
		close("What answers there is not Tiltyard.")
		return
	var version = greeting.get_32()
	if version != VERSION:
		close("Tiltyard speaks protocol %d, and this addon %d." % [version, VERSION])
		return
	var token = _find_token()
	if token == "":
		close("There is no token. Set TILTYARD_GAME_TOKEN, or copy Tiltyard's file game-token.")
		return
	var ours = Crypto.new().generate_random_bytes(32)
	var challenges = greeting.get_data(32)[1] + ours
	var key = Compat.to_bytes(token)
	_expected_proof = hmac(key, Compat.to_bytes("tiltyard") + challenges)
	var answer = StreamPeerBuffer.new()
	answer.put_data(ours + hmac(key, Compat.to_bytes("game") + challenges))
	answer.put_32(_client.most_fights)
	var game = str(ProjectSettings.get_setting("application/config/name"))
	answer.put_utf8_string(game.left(100) + " in Godot")
	state = State.AWAITING_PROOF
	send(answer)


func _check_proof(answer):
	if answer.get_32() != 0:
		close(answer.get_utf8_string())
	elif answer.get_size() != 36 or answer.get_data(32)[1] != _expected_proof:
		close("What answers there does not know the token.")
	else:
		state = State.ATTACHED
		problem = ""


func _find_token():
	var folder = OS.get_environment("XDG_CONFIG_HOME")
	for variable in ["HOME", "USERPROFILE"]:
		if folder == "" and OS.get_environment(variable) != "":
			folder = OS.get_environment(variable) + "/.config"
	for given in [_client.token, OS.get_environment("TILTYARD_GAME_TOKEN")]:
		if given.strip_edges() != "":
			return given.strip_edges()
	return Compat.read_text(folder + "/tiltyard/game-token").strip_edges()


# HMAC-SHA256, by RFC 2104. Godot 3.2 has only the hash.
static func hmac(key, message):
	if key.size() > 64:
		key = _sha256(key)
	return _sha256(_padded(key, 0x5c) + _sha256(_padded(key, 0x36) + message))


static func _padded(key, mask):
	var padded = StreamPeerBuffer.new()
	for place in range(64):
		padded.put_u8((key[place] if place < key.size() else 0) ^ mask)
	return padded.data_array


static func _sha256(bytes):
	var context = HashingContext.new()
	context.start(HashingContext.HASH_SHA256)
	context.update(bytes)
	return context.finish()
