# All that differs between Godot 3 and Godot 4. The addon is written in the GDScript that they
# share, and reaches the rest by name, since each version refuses to compile the other's names.


static func is_godot_4():
	return Engine.get_version_info().major >= 4


# Returns the first value in Godot 3, and the second in Godot 4.
static func pick(in_3, in_4):
	return in_4 if is_godot_4() else in_3


static func create(name_in_3, name_in_4):
	return ClassDB.call(pick("instance", "instantiate"), pick(name_in_3, name_in_4))


static func instantiate_scene(scene):
	return scene.call(pick("instance", "instantiate"))


static func microseconds():
	return Engine.get_singleton(pick("OS", "Time")).get_ticks_usec()


# Returns "" if the file cannot be read.
static func read_text(path):
	if is_godot_4():
		return ClassDB.call("class_call_static", "FileAccess", "get_file_as_string", path)
	var file = create("_File", null)
	return file.get_as_text() if file.open(path, file.READ) == OK else ""


static func to_bytes(text):
	var buffer = StreamPeerBuffer.new()
	buffer.put_utf8_string(text)
	buffer.seek(4)
	return buffer.get_data(buffer.get_available_bytes())[1]


static func physics_2d():
	return Engine.get_singleton(pick("Physics2DServer", "PhysicsServer2D"))


static func physics_3d():
	return Engine.get_singleton(pick("PhysicsServer", "PhysicsServer3D"))


# Says whether a node and those below it are processed while the scene tree is paused.
static func set_runs_in_pause(node, runs):
	node.set(pick("pause_mode", "process_mode"), pick(2, 3) if runs else 1)


# Returns every setting of the engine that ties the physics to the wall clock.
static func get_pace():
	var display = Engine.get_singleton(pick("OS", "DisplayServer"))
	return {
		"physics_rate": Engine.get(pick("iterations_per_second", "physics_ticks_per_second")),
		"time_scale": Engine.time_scale,
		"max_fps": Engine.get(pick("target_fps", "max_fps")),
		"sleep": OS.low_processor_usage_mode_sleep_usec,
		"vsync": int(display.call(pick("is_vsync_enabled", "window_get_vsync_mode"))),
	}


static func set_pace(pace):
	var display = Engine.get_singleton(pick("OS", "DisplayServer"))
	Engine.set(pick("iterations_per_second", "physics_ticks_per_second"), pace.physics_rate)
	Engine.time_scale = pace.time_scale
	Engine.set(pick("target_fps", "max_fps"), pace.max_fps)
	OS.low_processor_usage_mode_sleep_usec = pace.sleep
	display.call(pick("set_use_vsync", "window_set_vsync_mode"), pace.vsync)
