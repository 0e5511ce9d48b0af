# One fight: a yeti and some hunters try to push each other off an ice floe.
# game.yaml declares its features and actions, in the order in which they appear here.
extends Node2D

const Skater = preload("res://skater.gd")

enum Action { RUN, LUNGE, SWAT, HOME, BRACE, ROAR }
enum Outcome { PLAYING = -1, WON = 0, LOST = -2 }  # A loss is a draw, as the hunters are no side.
const SCRIPT = -1

const TICK = 0.2  # seconds
const FLOE = 5.5  # its radius, in metres
const REACH = 1.7
const ICE = 0.7  # the grip of a body that slides
const CLAWS = 6.0  # the grip of a yeti that braces itself
const LUNGE_COST = 25
const SWAT_COST = 40
const TINTS = {
	Action.LUNGE: Color(1, 0.7, 0.3),
	Action.SWAT: Color(1, 0.4, 0.4),
	Action.BRACE: Color(0.5, 0.7, 1),
	Action.ROAR: Color(0.8, 0.5, 1),
}

var yeti
var hunters = []
var stamina = 100.0
var seconds = 0.0

var _daring = 0.0
var _last_fall = -INF  # when a hunter last fell in


func begin(fight_seed, settings, _options):
	var dice = RandomNumberGenerator.new()
	dice.seed = fight_seed
	_daring = settings.daring
	yeti = Skater.new(0.6, 3.0, Color(1, 1, 1), _somewhere(dice, 0.0, 1.0))
	add_child(yeti)
	for _hunter in range(int(settings.hunters)):
		hunters.append(Skater.new(0.35, 1.0, Color(0.7, 0.3, 0.15), _somewhere(dice, 2.5, 4.0)))
		add_child(hunters[-1])


func look(_side):
	var place = yeti.place()
	var velocity = yeti.velocity()
	var entities = []
	for hunter in hunters:
		var offset = hunter.place() - place
		var way = offset.normalized()
		entities.append([
			offset.length(),
			clamp((velocity - hunter.velocity()).dot(way), -12, 12),
			_ice_ahead(hunter.place(), way),
			clamp(hunter.velocity().dot(way), -12, 12),
		])
	var own = [
		max(FLOE - place.length(), 0),
		clamp(velocity.dot(place.normalized()), -12, 12),
		min(velocity.length(), 12),
		stamina,
		hunters.size(),
		min(seconds, 30),
		seconds - _last_fall < 0.7,
	]
	var legal = [true, stamina >= LUNGE_COST, stamina >= SWAT_COST, true, true, true]
	return {"own": own, "entities": entities, "legal": legal}


func act(actions):
	var action = _scripted_action() if actions[0] == SCRIPT else actions[0]
	var towards = _offset(_nearest()).normalized()
	var push = Vector2.ZERO
	match action:
		Action.RUN:
			push = towards * 4.0
		Action.LUNGE:
			stamina -= LUNGE_COST
			yeti.knock(towards * 3.0)
		Action.SWAT:
			stamina -= SWAT_COST
			for hunter in hunters:
				if _offset(hunter).length() < REACH:
					hunter.knock(_offset(hunter).normalized() * 4.5)
		Action.HOME:
			push = -(yeti.place() + yeti.velocity()).normalized() * 4.0
	yeti.steer(push, CLAWS if action == Action.BRACE else ICE)
	yeti.modulate = TINTS.get(action, Color(1, 1, 1))
	for hunter in hunters:
		_steer_hunter(hunter, action == Action.ROAR)
	return [action]


func end_tick():
	seconds += TICK
	stamina = min(stamina + 2, 100)
	var reward = 0.0
	for hunter in hunters.duplicate():
		if hunter.place().length() > FLOE:
			hunters.erase(hunter)
			remove_child(hunter)
			hunter.queue_free()
			_last_fall = seconds
			reward += 0.3
	return [reward - 0.5 if outcome() == Outcome.LOST else reward]


func outcome():
	if yeti.place().length() > FLOE:
		return Outcome.LOST
	return Outcome.WON if hunters.size() == 0 else Outcome.PLAYING


# The yeti's hand-written AI goes for the nearest hunter, and turns back when it nears the water.
func _scripted_action():
	if (yeti.place() + yeti.velocity() * 0.5).length() > FLOE - 0.5:
		return Action.HOME
	if _offset(_nearest()).length() < REACH and stamina >= SWAT_COST:
		return Action.SWAT
	return Action.RUN


# A hunter shoves the yeti, unless it is sliding towards the water or is startled by a roar.
func _steer_hunter(hunter, is_startled):
	var heading = hunter.place() + hunter.velocity() * 0.6
	if heading.length() > FLOE - 1.0:
		hunter.steer(-heading.normalized() * 3.5, ICE)
	elif is_startled:
		hunter.steer(Vector2.ZERO, ICE)
	else:
		hunter.steer(-_offset(hunter).normalized() * _daring, ICE)


func _offset(hunter):
	return hunter.place() - yeti.place()


func _nearest():
	var nearest = hunters[0]
	for hunter in hunters:
		if _offset(hunter).length() < _offset(nearest).length():
			nearest = hunter
	return nearest


# Returns how far a body can slide this way before it is in the water.
func _ice_ahead(place, way):
	var along = place.dot(way)
	var squared = max(along * along + FLOE * FLOE - place.length_squared(), 0)
	return clamp(sqrt(squared) - along, 0, 2 * FLOE)


func _somewhere(dice, nearest, furthest):
	return Vector2(dice.randf_range(nearest, furthest), 0).rotated(dice.randf() * TAU)


func _draw():
	draw_circle(Vector2.ZERO, FLOE * Skater.PIXELS, Color(0.62, 0.8, 0.9))
	draw_circle(Vector2.ZERO, (FLOE - 1) * Skater.PIXELS, Color(0.75, 0.89, 0.95))
