# A batch of fights, which answers the requests of docs/game-protocol.md.
# Each handler writes its reply and returns "", or else returns what is wrong.

const Compat = preload("compat.gd")
const FightWorld = preload("fight_world.gd")

const VERSION = 1
const WAIT = -2
const SEE_OUTPUT = " If a script has failed, Godot's output says where."

enum Request { HELLO = 1, RESET, LOOK, STEP, SAVE, RESTORE, EDIT, CLOSE, TURN_AWAY }

var worlds = []

var _client
var _number
var _options = {}
var _frames_per_tick = 0
var _frames_left = 0  # of the tick that is being played
var _actions = []  # of that tick, for each fight
var _is_moving = []  # whether each fight takes part in it
var _is_frozen = true


func _init(client, number):
	_client = client
	_number = number


# Returns the reply, or null for a step, whose reply comes from count_frame.
func answer(kind, request):
	var reply = _new_reply(0)
	var problem = "The Godot client does not know request %d." % kind
	match kind:
		Request.HELLO:
			problem = _hello(request, reply)
		Request.RESET:
			problem = _reset(request, reply)
		Request.LOOK:
			problem = _look(request.get_32(), reply)
		Request.STEP:
			problem = _begin_tick(request)
			if is_in_tick():
				return null
		Request.SAVE:
			reply.put_32(0)  # Godot cannot save the state of its physics.
			problem = ""
	return _checked(reply, problem)


func is_in_tick():
	return _frames_left > 0


# Counts a physics frame that has been played. Returns the step's reply after the last one.
func count_frame():
	if not is_in_tick():
		return null
	_frames_left -= 1
	if is_in_tick():
		return null
	var reply = _new_reply(0)
	return _checked(reply, _end_tick(reply))


# Stops every fight, unless a tick is being played.
func freeze_if_idle():
	if not is_in_tick() and not _is_frozen:
		_is_frozen = true
		for world in worlds:
			world.set_running(false)


func close():
	for world in worlds:
		world.set_running(false)
		world.viewport.queue_free()


func _hello(request, reply):
	request.get_32()  # Tiltyard judges whether our version will do.
	var count = request.get_32()
	for _pair in range(request.get_32()):
		var key = request.get_utf8_string()
		_options[key] = request.get_utf8_string()
	var declaration = Compat.read_text(_client.declaration_path)
	var problem = _read_tick(declaration)
	if problem != "":
		return problem
	var sample = Compat.instantiate_scene(_client.fight_scene)
	var is_2d = sample is CanvasItem
	for method in FightWorld.METHODS:
		if not sample.has_method(method):
			problem = "The root of the fight's scene has no method %s." % method
	sample.free()
	if problem != "":
		return problem
	for _place in range(count):
		worlds.append(FightWorld.new(_client, is_2d))
	reply.put_32(VERSION)
	reply.put_utf8_string(declaration)
	return ""


func _read_tick(declaration):
	var tick_ms = 0
	for line in declaration.split("\n"):
		var parts = line.split("#")[0].split("tick_ms")
		if parts.size() > 1 and tick_ms == 0:
			tick_ms = int(parts[1].split(",")[0].lstrip("\"' :").replace("_", "").strip_edges())
	if tick_ms == 0:
		return "%s is missing, or has no tick_ms." % _client.declaration_path
	var rate = _client.physics_rate()
	_frames_per_tick = int(round(tick_ms * rate / 1000.0))
	if _frames_per_tick == 0 or abs(_frames_per_tick * 1000.0 / rate - tick_ms) >= 1:
		return "tick_ms is %d, which is no whole number of physics frames at %d a second." % [
			tick_ms, rate
		]
	return ""


func _reset(request, reply):
	var names = []
	for _setting in range(request.get_32()):
		names.append(request.get_utf8_string())
	var places = _read_ints(request, request.get_32())
	var seeds = _read_ints(request, places.size())
	for index in range(places.size()):
		var settings = {}
		for setting in names:
			settings[setting] = request.get_float()
		worlds[places[index]].restart(_client.fight_scene, seeds[index], settings, _options)
	return _write_outcomes(reply)


func _look(side, reply):
	var owns = []
	var counts = []
	var entities = []
	var legals = []
	for world in worlds:
		var view = world.fight.look(side)
		if not (view is Dictionary and view.has("own") and view.has("legal")):
			return "look should return a dictionary with own, entities and legal." + SEE_OUTPUT
		var seen = view.get("entities", [])
		owns.append(view.own)
		counts.append(seen.size())
		legals.append(view.legal)
		for entity in seen:
			entities.append(entity)
	for part in [["own", owns], ["an entity", entities], ["legal", legals]]:
		var width = part[1][0].size() if part[1].size() > 0 else 0
		for row in part[1]:
			if row.size() != width:
				return "In look, %s has both %d and %d values." % [part[0], width, row.size()]
		reply.put_32(width)
	var problem = _write_floats(reply, owns)
	for count in counts:
		reply.put_32(count)
	if problem == "":
		problem = _write_floats(reply, entities)
	for legal in legals:
		for is_legal in legal:
			reply.put_u8(1 if is_legal else 0)
	return problem


func _begin_tick(request):
	var sides = request.get_32()
	_actions = []
	_is_moving = []
	_is_frozen = false
	for world in worlds:
		var actions = _read_ints(request, sides)
		var is_moving = actions[0] != WAIT and world.outcome == FightWorld.PLAYING
		world.set_running(is_moving)
		if is_moving:
			actions = world.fight.act(actions)
			if not (actions is Array and actions.size() == sides):
				return "act should return an array with each side's action." + SEE_OUTPUT
		_actions.append(actions)
		_is_moving.append(is_moving)
	_frames_left = _frames_per_tick
	return ""


func _end_tick(reply):
	var rewards = []
	var nothing = []
	for _side in _actions[0]:
		nothing.append(0.0)
	for index in range(worlds.size()):
		var earned = nothing
		if _is_moving[index]:
			earned = worlds[index].fight.end_tick()
			if not (earned is Array and earned.size() == nothing.size()):
				return "end_tick should return an array with each side's reward." + SEE_OUTPUT
			worlds[index].outcome = worlds[index].fight.outcome()
		rewards.append(earned)
	var problem = _write_outcomes(reply)
	for actions in _actions:
		for action in actions:
			reply.put_32(action)
	return _write_floats(reply, rewards) if problem == "" else problem


func _write_outcomes(reply):
	for world in worlds:
		if typeof(world.outcome) != TYPE_INT:
			return "outcome should return the side that has won, -1 or -2."
		reply.put_32(world.outcome)
	return ""


func _write_floats(reply, rows):
	for row in rows:
		for value in row:
			reply.put_float(value)
	return ""


func _read_ints(request, count):
	var numbers = []
	for _index in range(count):
		numbers.append(request.get_32())
	return numbers


func _new_reply(status):
	var reply = StreamPeerBuffer.new()
	reply.put_32(_number)
	reply.put_32(status)
	return reply


# GDScript has no exceptions. A function that meets an error returns null to its caller.
func _checked(reply, problem):
	if problem != null and problem == "":
		return reply
	var refusal = _new_reply(1)
	refusal.put_utf8_string("It could not answer." + SEE_OUTPUT if problem == null else problem)
	return refusal
