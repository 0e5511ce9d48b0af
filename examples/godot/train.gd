# The main scene, which hands the game to Tiltyard.
extends Node

const Client = preload("res://addons/tiltyard/client.gd")


func _ready():
	randomize()
	add_child(Client.new("res://game.yaml", preload("res://fight.tscn")))
