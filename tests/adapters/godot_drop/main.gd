extends Node

const Client = preload("res://addons/tiltyard/client.gd")


func _ready():
	add_child(Client.new("res://game.yaml", preload("res://drop.tscn")))
