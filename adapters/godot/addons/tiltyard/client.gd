# Lets Tiltyard train in this game, as docs/godot.md describes. Add one to a scene of its own:
#
#     const Client = preload("res://addons/tiltyard/client.gd")
#
#     func _ready():
#         add_child(Client.new("res://game.yaml", preload("res://fight.tscn")))
#
# Godot has no call that steps its physics. So this node pauses the scene tree, lets a fight run
# only for the physics frames of a tick, and makes those frames come as fast as they can be played.
extends Node

const Batch = preload("batch.gd")
const Compat = preload("compat.gd")
const Connection = preload("connection.gd")
const Screen = preload("screen.gd")

const SPEED_LIMIT = 1000  # times real time
const REDRAW_MICROSECONDS = 30000  # No longer than this is spent waiting, or the window would hang.

var host = "127.0.0.1"
var port = 7000
var token = ""  # If this is empty, the token is found as docs/game-protocol.md says.
var most_fights = 0  # 0 means no limit.
var declaration_path
var fight_scene

var _connection = Connection.new(self)
var _screen = Screen.new()
var _batches = {}  # by number
var _usual_pace = Compat.get_pace()
var _is_fast = false
var _redraw_at = 0
var _last_heard = 0
var _has_new_fights = false  # Godot first runs a new node in the next frame, so a tick must wait.


func _init(declaration, scene):
	declaration_path = declaration
	fight_scene = scene


func _ready():
	var address = OS.get_environment("TILTYARD_GAME_ADDRESS").rsplit(":", true, 1)
	if address.size() == 2:
		host = address[0].trim_prefix("[").trim_suffix("]")
		port = int(address[1])
	add_child(_screen)
	Compat.set_runs_in_pause(self, true)
	get_tree().paused = true
	# The pause has stopped all physics. From here on, each fight's own space is switched instead.
	Compat.physics_2d().set_active(true)
	Compat.physics_3d().set_active(true)


func _exit_tree():
	_connection.close()
	_close_batches()
	_set_fast(false)
	get_tree().paused = false


# Returns the game's own number of physics frames in a second.
func physics_rate():
	return _usual_pace.physics_rate


func _process(_delta):
	_redraw_at = Compat.microseconds() + REDRAW_MICROSECONDS
	_set_fast(_connection.is_attached() and not _screen.real_time.is_pressed())
	if _connection.is_attached():
		_screen.say("Attached to %s:%d." % [host, port])
	elif _connection.problem != "":
		_screen.say("Not attached to %s:%d. %s" % [host, port, _connection.problem])
	else:
		_screen.say("Waiting for a command with env.kwargs.listen at %s:%d." % [host, port])


# This runs before the fights' own scripts, and after the last frame's physics has reached them.
func _physics_process(_delta):
	_has_new_fights = false
	for batch in _batches.values():
		_send(batch.count_frame())
	_connection.update()
	_answer_requests()
	while _can_answer() and not _is_playing() and Compat.microseconds() < _redraw_at:
		# The next request usually follows at once. The longer it takes, the less often we look.
		OS.delay_usec(int(clamp((Compat.microseconds() - _last_heard) / 4.0, 100, 2000)))
		_answer_requests()
	for batch in _batches.values():
		batch.freeze_if_idle()


func _is_playing():
	for batch in _batches.values():
		if batch.is_in_tick():
			return true
	return false


func _can_answer():
	return _connection.is_attached() and not _has_new_fights


func _answer_requests():
	while _can_answer():
		var request = _connection.receive()
		if request == null:
			break
		_answer(request.get_32(), request.get_32(), request)
	if not _connection.is_attached():
		_close_batches()


func _answer(number, kind, request):
	if kind == Batch.Request.TURN_AWAY:
		_connection.close(request.get_utf8_string())
	elif kind == Batch.Request.CLOSE:
		_close_batch(number)
	else:
		if not _batches.has(number):
			_batches[number] = Batch.new(self, number)
		var batch = _batches[number]
		_send(batch.answer(kind, request))
		_has_new_fights = kind == Batch.Request.RESET
		if batch.is_in_tick():
			_screen.offer(batch.worlds[0])


func _send(reply):
	if reply != null:
		_connection.send(reply)
		_last_heard = Compat.microseconds()


func _close_batches():
	for number in _batches.keys():
		_close_batch(number)


func _close_batch(number):
	if _batches.has(number):
		for world in _batches[number].worlds:
			_screen.forget(world)
		_batches[number].close()
		_batches.erase(number)


# The time scale rises with the rate of frames, so each frame simulates as much time as it did.
func _set_fast(is_fast):
	if is_fast == _is_fast:
		return
	_is_fast = is_fast
	var fast_pace = {
		"physics_rate": _usual_pace.physics_rate * SPEED_LIMIT,
		"time_scale": _usual_pace.time_scale * SPEED_LIMIT,
		"max_fps": 0,
		"sleep": 0,
		"vsync": 0,
	}
	Compat.set_pace(fast_pace if is_fast else _usual_pace)
