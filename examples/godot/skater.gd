# A round body that slides on the ice: the yeti, or a hunter. Its methods speak in metres.
extends RigidBody2D

const PIXELS = 50.0  # in a metre

var _radius
var _colour


func _init(radius, kilograms, colour, start):
	_radius = radius * PIXELS
	_colour = colour
	mass = kilograms
	position = start * PIXELS
	can_sleep = false
	var outline = CollisionShape2D.new()
	outline.shape = CircleShape2D.new()
	outline.shape.radius = _radius
	add_child(outline)
	physics_material_override = PhysicsMaterial.new()
	physics_material_override.bounce = 0.3
	physics_material_override.friction = 0.0


func place():
	return position / PIXELS


func velocity():
	return linear_velocity / PIXELS


# Keeps up an acceleration until the next call. `grip` is the share of its speed lost in a second.
func steer(acceleration, grip):
	var force = "constant_force" if "constant_force" in self else "applied_force"  # Godot 4, or 3
	set(force, acceleration * mass * PIXELS)
	linear_damp = grip


func knock(change_of_velocity):
	apply_central_impulse(change_of_velocity * mass * PIXELS)


func _draw():
	draw_circle(Vector2.ZERO, _radius, Color(0.1, 0.12, 0.2))
	draw_circle(Vector2.ZERO, _radius - 3, _colour)
