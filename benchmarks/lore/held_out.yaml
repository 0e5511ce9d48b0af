# Lore sentences in the form of development.yaml, written and labelled by a language model that saw neither those nor the reader.
# They only score the reader. If you tune it on them, move them to development.yaml and write new ones.
- game: arena
  species: frost harpy
  text: |
    Get close to a frost harpy and she will shove you.
  habits:
  - prefer: Shove
    when: any(entity.foe and entity.distance < 3)
  also:
  - prefer: SeparateEnemies
    when: any(entity.foe and entity.distance < 3)
  beyond: false
  kind: condition
- game: arena
  species: ink devil
  text: |
    | Likes | Dislikes |
    |---|---|
    | Flanking | Melee |
  habits:
  - prefer: Flank
    when: always
  - avoid: Burst
    when: always
  also:
  - prefer: CircleBehind
    when: always
  - avoid: MeleeCombo
    when: always
  beyond: false
  kind: table
- game: arena
  species: draugr
  text: |
    Retreat is not in the draugr's vocabulary.
  habits:
  - avoid: Retreat
    when: always
  also:
  - avoid: Flee
    when: always
  beyond: false
  kind: idiom
- game: arena
  species: storm ape
  text: |
    Surrounded, it whirls.
  habits:
  - prefer: Blast
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: AOEAtCluster
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: condition
- game: mine
  species: shaft troll
  text: |
    The shaft troll loves to chase goblins.
  habits:
  - prefer: Chase
    when: always
  also:
  - prefer: Hunt
    when: always
  beyond: false
  kind: plain
- game: mine
  species: tin troll
  text: |
    It stomps only when surrounded.
  habits:
  - avoid: Stomp
    when: not (count(entity.distance < 3) >= 3)
  also:
  - prefer: Stomp
    when: count(entity.distance < 3) >= 3
  beyond: false
  kind: condition
- game: arena
  species: slag golem
  text: |
    AI note: no kiting, ever.
  habits:
  - avoid: Kite
    when: always
  also:
  - avoid: MaintainDistance
    when: always
  beyond: false
  kind: negation
- game: arena
  species: candle ghost
  text: |
    - Low health -> hide
  habits:
  - prefer: Hide
    when: self.health < 35%
  also:
  - prefer: TakeCover
    when: self.health < 35%
  - prefer: Ambush
    when: self.health < 35%
  - prefer: LieInWait
    when: self.health < 35%
  - prefer: SeekCover
    when: self.health < 35%
  beyond: false
  kind: list
- game: arena
  species: wicker man
  text: |
    As long as its enemies remain distant, it lies in wait.
  habits:
  - prefer: LieInWait
    when: not any(entity.foe and entity.distance < 6)
  also:
  - prefer: Hide
    when: not any(entity.foe and entity.distance < 6)
  - prefer: Ambush
    when: not any(entity.foe and entity.distance < 6)
  beyond: false
  kind: condition
- game: arena
  species: rust beetle
  text: |
    Below 20% health it flees.
  habits:
  - prefer: Retreat
    when: self.health < 20%
  also:
  - prefer: Flee
    when: self.health < 20%
  beyond: false
  kind: condition
- game: arena
  species: horned ravager
  text: |
    At full strength, the ravager charges.
  habits:
  - prefer: Burst
    when: self.health > 80%
  also:
  - prefer: MeleeCombo
    when: self.health > 80%
  beyond: false
  kind: condition
- game: arena
  species: silk dancer
  text: |
    It dodges rather than parries.
  habits:
  - prefer: Dodge
    when: always
  - avoid: Parry
    when: always
  also: []
  beyond: false
  kind: two-habits
- game: arena
  species: basalt sentinel
  text: |
    The basalt sentinel guards the altar with tireless devotion.
  habits:
  - prefer: GuardAltar
    when: always
  also: []
  beyond: false
  kind: plain
- game: arena
  species: stone saint
  text: |
    ## Immunities

    - Holy
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: mine
  species: flint troll
  text: |
    It stomps when swarmed and never rests.
  habits:
  - prefer: Stomp
    when: count(entity.distance < 3) >= 3
  - avoid: Rest
    when: always
  also:
  - avoid: Breathe
    when: always
  beyond: false
  kind: two-habits
- game: arena
  species: rime wolf
  text: |
    - **Outnumbered:** keeps its distance
  habits:
  - prefer: Kite
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: MaintainDistance
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: list
- game: arena
  species: ash wolf
  text: |
    Once it is bleeding, the ash wolf howls.
  habits:
  - prefer: Roar
    when: self.health < 35%
  also:
  - prefer: Rally
    when: self.health < 35%
  beyond: false
  kind: condition
- game: arena
  species: hedge boggart
  text: |
    Scholars class it among the lesser fey.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: ragged prophet
  text: |
    It has six fingers on each hand and no face to speak of.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: lode troll
  text: |
    If it is surrounded or in daylight, it will not give chase.
  habits:
  - avoid: Chase
    when: (count(entity.distance < 3) >= 3) or (self.position > 6 or self.position < -6)
  also:
  - avoid: Hunt
    when: (count(entity.distance < 3) >= 3) or (self.position > 6 or self.position < -6)
  beyond: false
  kind: condition
- game: arena
  species: spore matron
  text: |
    When bloodied, she bellows and conjures her sporelings.
  habits:
  - prefer: Roar
    when: self.health < 35%
  - prefer: Call
    when: self.health < 35%
  also:
  - prefer: Rally
    when: self.health < 35%
  - prefer: Summon
    when: self.health < 35%
  - prefer: CallMinions
    when: self.health < 35%
  beyond: false
  kind: two-habits
- game: arena
  species: kobold cutpurse
  text: |
    When hurt, it takes to its heels.
  habits:
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: idiom
- game: arena
  species: cockatrice
  text: |
    Should a warrior come at it, the cockatrice paralyses him.
  habits:
  - prefer: Stun
    when: any(entity.rusher and entity.distance < 3)
  also:
  - prefer: StunPriority
    when: any(entity.rusher and entity.distance < 3)
  beyond: false
  kind: condition
- game: mine
  species: cobalt troll
  text: |
    ## In daylight

    It does not hunt.
  habits:
  - avoid: Hunt
    when: self.position > 6 or self.position < -6
  also:
  - avoid: Chase
    when: self.position > 6 or self.position < -6
  beyond: false
  kind: heading
- game: arena
  species: sky ray
  text: |
    ## Habitat

    High plateaus and the cliffs around them.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: pyrite troll
  text: |
    It never smashes unless a goblin is near.
  habits:
  - avoid: Smash
    when: not (any(entity.distance < 2))
  also:
  - prefer: Smash
    when: any(entity.distance < 2)
  - avoid: Club
    when: not (any(entity.distance < 2))
  - prefer: Club
    when: any(entity.distance < 2)
  beyond: false
  kind: condition
- game: arena
  species: dapple hind
  text: |
    A white stripe runs along each flank.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: opal wyrmling
  text: |
    Its scales are stunning by moonlight.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: grave shepherd
  text: |
    If outnumbered, it raises the dead to even the odds.
  habits:
  - prefer: Call
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: Summon
    when: count(entity.foe and entity.distance < 5) >= 2
  - prefer: CallMinions
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: condition
- game: arena
  species: crypt abbot
  text: |
    The abbot is fond of summoning minions.
  habits:
  - prefer: Summon
    when: always
  also:
  - prefer: CallMinions
    when: always
  - prefer: Call
    when: always
  beyond: false
  kind: plain
- game: arena
  species: shade stalker
  text: |
    Only in darkness does it ambush.
  habits:
  - avoid: Ambush
    when: world.sunlight
  also:
  - prefer: Ambush
    when: not world.sunlight
  - avoid: LieInWait
    when: world.sunlight
  - prefer: LieInWait
    when: not world.sunlight
  beyond: false
  kind: condition
- game: arena
  species: needle sprite
  text: |
    It likes to keep its opponents at arm's length.
  habits:
  - prefer: Kite
    when: always
  also:
  - prefer: MaintainDistance
    when: always
  beyond: false
  kind: idiom
- game: arena
  species: blink hound
  text: |
    It teleports whenever it is surrounded.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: salt drake
  text: |
    Salt drakes spit at anyone while the party is out of reach.
  habits:
  - prefer: Shoot
    when: not any(entity.foe and entity.distance < 6)
  also:
  - prefer: UseRanged
    when: not any(entity.foe and entity.distance < 6)
  beyond: false
  kind: condition
- game: arena
  species: hermit lich
  text: |
    It is loath to summon help.
  habits:
  - avoid: Summon
    when: always
  also:
  - avoid: CallMinions
    when: always
  - avoid: Call
    when: always
  beyond: false
  kind: negation
- game: arena
  species: night mare
  text: |
    The name comes from an old word for a bad bargain.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: quartz troll
  text: |
    It clubs any goblin within reach.
  habits:
  - prefer: Club
    when: any(entity.distance < 2)
  also:
  - prefer: Smash
    when: any(entity.distance < 2)
  beyond: false
  kind: condition
- game: arena
  species: crag ogre
  text: |
    Novices wrongly believe that it never parries.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: sun lion
  text: |
    Under no circumstances will a sun lion ambush anyone.
  habits:
  - avoid: Ambush
    when: always
  also:
  - avoid: LieInWait
    when: always
  beyond: false
  kind: negation
- game: arena
  species: loam crawler
  text: |
    The crawler hides by day and patrols by night.
  habits:
  - prefer: Hide
    when: world.sunlight
  - prefer: Patrol
    when: not world.sunlight
  also:
  - prefer: Ambush
    when: world.sunlight
  - prefer: LieInWait
    when: world.sunlight
  - prefer: WalkRoute
    when: not world.sunlight
  beyond: false
  kind: two-habits
- game: arena
  species: wax soldier
  text: |
    | Stat | Entry |
    |---|---|
    | Weak to | Flame |
  habits:
  - avoid: MeleeCombo
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  - avoid: Pounce
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: dire badger
  text: |
    Hand-to-hand fighting is what it loves best.
  habits:
  - prefer: Burst
    when: always
  also:
  - prefer: MeleeCombo
    when: always
  beyond: false
  kind: paraphrase
- game: arena
  species: gate warden
  text: |
    It patrols, except when the altar is threatened.
  habits:
  - prefer: Patrol
    when: not (world.objective > 50%)
  also:
  - avoid: Patrol
    when: world.objective > 50%
  - prefer: WalkRoute
    when: not (world.objective > 50%)
  - avoid: WalkRoute
    when: world.objective > 50%
  beyond: false
  kind: condition
- game: arena
  species: rock hopper
  text: |
    Its hind legs make it capable of leaping twenty feet.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: mine
  species: lazy delver
  text: |
    It can't be bothered to run after thieves.
  habits:
  - avoid: Chase
    when: always
  also:
  - avoid: Hunt
    when: always
  beyond: false
  kind: paraphrase
- game: arena
  species: oath wraith
  text: |
    Bound by its old vows, it refuses to backstab.
  habits:
  - avoid: Backstab
    when: always
  also: []
  beyond: false
  kind: negation
- game: mine
  species: rubble troll
  text: |
    ~~It rests when no goblin is near.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: blood ox
  text: |
    It never retreats while its health is above 50%.
  habits:
  - avoid: Retreat
    when: self.health > 50%
  also:
  - avoid: Flee
    when: self.health > 50%
  beyond: false
  kind: condition
- game: arena
  species: bone naga
  text: |
    | Party role | Advice to the player |
    |---|---|
    | Archer | Keep your distance |
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: gallows crow
  text: |
    With the party far off, the gallows crow prefers to rest.
  habits:
  - prefer: Recover
    when: not any(entity.foe and entity.distance < 6)
  also:
  - prefer: Rest
    when: not any(entity.foe and entity.distance < 6)
  beyond: false
  kind: condition
- game: arena
  species: fen ox
  text: |
    Adults stand nine feet at the shoulder and smell of wet rope.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: tomb scarab
  text: |
    It takes cover whenever an archer has it in sight.
  habits:
  - prefer: TakeCover
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  also:
  - prefer: SeekCover
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  beyond: false
  kind: condition
- game: arena
  species: marsh eel
  text: |
    Quick and slippery, the marsh eel dodges constantly.
  habits:
  - prefer: Dodge
    when: always
  also: []
  beyond: false
  kind: plain
- game: arena
  species: owlbear
  text: |
    It will not leap unless its health is over 60%.
  habits:
  - avoid: Leap
    when: not (self.health > 60%)
  also:
  - prefer: Leap
    when: self.health > 60%
  - avoid: Pounce
    when: not (self.health > 60%)
  - prefer: Pounce
    when: self.health > 60%
  beyond: false
  kind: condition
- game: arena
  species: fog weasel
  text: |
    When wounded, it will:

    - retreat
  habits:
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: list
- game: arena
  species: old wyrm
  text: |
    In the winter of 412 it fled from the siege of Karrow.
  habits: []
  also: []
  beyond: false
  kind: past
- game: mine
  species: ore troll
  text: |
    When surrounded, it never:

    - rests
  habits:
  - avoid: Rest
    when: count(entity.distance < 3) >= 3
  also:
  - avoid: Breathe
    when: count(entity.distance < 3) >= 3
  beyond: false
  kind: list
- game: arena
  species: cave bear
  text: |
    You will never see a cave bear take cover.
  habits:
  - avoid: TakeCover
    when: always
  also:
  - avoid: SeekCover
    when: always
  beyond: false
  kind: negation
- game: mine
  species: lichen troll
  text: |
    Grey lichen grows thick across its shoulders.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: wisp queen
  text: |
    | Action | When |
    |---|---|
    | Summon | Near death |
  habits:
  - prefer: Summon
    when: self.health < 35%
  also:
  - prefer: CallMinions
    when: self.health < 35%
  - prefer: Call
    when: self.health < 35%
  beyond: false
  kind: table
- game: arena
  species: hill ettin
  text: |
    An ettin wouldn't be caught dead hiding.
  habits:
  - avoid: Hide
    when: always
  also:
  - avoid: Ambush
    when: always
  - avoid: TakeCover
    when: always
  - avoid: LieInWait
    when: always
  - avoid: SeekCover
    when: always
  beyond: false
  kind: idiom
- game: arena
  species: shrine lion
  text: |
    It stands watch over the altar through the night.
  habits:
  - prefer: GuardAltar
    when: not world.sunlight
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: barrow knight
  text: |
    Barrow knights patrol from one end of the burial hall to the other.
  habits:
  - prefer: Patrol
    when: always
  also:
  - prefer: WalkRoute
    when: always
  beyond: false
  kind: plain
- game: arena
  species: granite ram
  text: |
    It knocks its attackers back whenever it is surrounded.
  habits:
  - prefer: Shove
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: SeparateEnemies
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: paraphrase
- game: arena
  species: gutter goblin
  text: |
    Gutter goblins backstab at every opportunity.
  habits:
  - prefer: Backstab
    when: always
  also: []
  beyond: false
  kind: plain
- game: mine
  species: copper troll
  text: |
    It is older than the mine and roughly as talkative.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: quill fiend
  text: |
    It tends to shoot, and it is a wickedly good shot.
  habits:
  - prefer: Shoot
    when: always
  also:
  - prefer: UseRanged
    when: always
  beyond: false
  kind: plain
- game: arena
  species: cinder imp
  text: |
    Likes to flank.
  habits:
  - prefer: Flank
    when: always
  also:
  - prefer: CircleBehind
    when: always
  beyond: false
  kind: plain
- game: arena
  species: dread marshal
  text: |
    Instead of fleeing when he is hurt, the marshal rallies.
  habits:
  - avoid: Retreat
    when: self.health < 35%
  - prefer: Rally
    when: self.health < 35%
  also:
  - avoid: Flee
    when: self.health < 35%
  - prefer: Roar
    when: self.health < 35%
  beyond: false
  kind: two-habits
- game: arena
  species: glass mantis
  text: |
    When an enemy comes close, the mantis never fails to parry.
  habits:
  - prefer: Parry
    when: any(entity.foe and entity.distance < 3)
  also: []
  beyond: false
  kind: negation
- game: arena
  species: copper asp
  text: |
    First appears in chapter three.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: straw revenant
  text: |
    The straw revenant is terrified of fire.
  habits:
  - avoid: MeleeCombo
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  - avoid: Pounce
    when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: werehare
  text: |
    ## At night

    It stalks its quarry.
  habits:
  - prefer: Stalk
    when: not world.sunlight
  also:
  - prefer: Creep
    when: not world.sunlight
  beyond: false
  kind: heading
- game: arena
  species: reed lurker
  text: |
    This species usually ambushes its meals.
  habits:
  - prefer: Ambush
    when: always
  also:
  - prefer: LieInWait
    when: always
  beyond: false
  kind: plain
- game: mine
  species: lamp troll
  text: |
    Miners never rest near its den.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: temple guardian
  text: |
    ## Never

    - Ambushes
  habits:
  - avoid: Ambush
    when: always
  also:
  - avoid: LieInWait
    when: always
  beyond: false
  kind: heading
- game: arena
  species: charnel shade
  text: |
    It is vulnerable to holy magic.
  habits:
  - avoid: MeleeCombo
    when: any(entity.defender and entity.distance < 3)
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: temple naga
  text: |
    Whenever the altar is threatened, she summons her brood.
  habits:
  - prefer: Summon
    when: world.objective > 50%
  also:
  - prefer: CallMinions
    when: world.objective > 50%
  - prefer: Call
    when: world.objective > 50%
  beyond: false
  kind: condition
- game: arena
  species: hook horror
  text: |
    - Against a lone foe
      - Pounces
  habits:
  - prefer: Pounce
    when: world.players == 1
  also:
  - prefer: Leap
    when: world.players == 1
  beyond: false
  kind: list
- game: arena
  species: pit brute
  text: |
    The pit brute neither parries nor dodges.
  habits:
  - avoid: Parry
    when: always
  - avoid: Dodge
    when: always
  also: []
  beyond: false
  kind: negation
- game: arena
  species: thunder lizard
  text: |
    Bandits sometimes lie in wait near its nest, hoping for eggs.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: hollow king
  text: |
    ## Common misconceptions

    - It retreats when outnumbered.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: dusk hound
  text: |
    By night it patrols.
  habits:
  - prefer: Patrol
    when: not world.sunlight
  also:
  - prefer: WalkRoute
    when: not world.sunlight
  beyond: false
  kind: condition
- game: arena
  species: marble gargoyle
  text: |
    Seasoned adventurers keep their distance when wounded.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: fungal hulk
  text: |
    Its kit includes a stun and an area blast.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: brass homunculus
  text: |
    | Stat | Value |
    |---|---|
    | Weight | 40 kg |
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: ice basilisk
  text: |
    Players should take cover and wait for an opening.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: berserk thrall
  text: |
    It loves to brawl but never parries.
  habits:
  - prefer: Burst
    when: always
  - avoid: Parry
    when: always
  also:
  - prefer: MeleeCombo
    when: always
  beyond: false
  kind: two-habits
- game: mine
  species: seam troll
  text: |
    It refuses to rest while a goblin is near.
  habits:
  - avoid: Rest
    when: any(entity.distance < 2)
  also:
  - avoid: Breathe
    when: any(entity.distance < 2)
  beyond: false
  kind: negation
- game: arena
  species: iron boar
  text: |
    An iron boar does not retreat.
  habits:
  - avoid: Retreat
    when: always
  also:
  - avoid: Flee
    when: always
  beyond: false
  kind: negation
- game: arena
  species: thorn lynx
  text: |
    A thorn lynx cannot resist pouncing on a lone foe.
  habits:
  - prefer: Pounce
    when: world.players == 1
  also:
  - prefer: Leap
    when: world.players == 1
  beyond: false
  kind: negation
- game: arena
  species: bog hag
  text: |
    The bog hag keeps her distance, muttering all the while.
  habits:
  - prefer: Kite
    when: always
  also:
  - prefer: MaintainDistance
    when: always
  beyond: false
  kind: plain
- game: mine
  species: sunburnt troll
  text: |
    Daylight does not trouble it in the least.
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: mine
  species: drift troll
  text: |
    | If | Then |
    |---|---|
    | A goblin is near | Smash |
  habits:
  - prefer: Smash
    when: any(entity.distance < 2)
  also:
  - prefer: Club
    when: any(entity.distance < 2)
  beyond: false
  kind: table
- game: arena
  species: bronze bull
  text: |
    Things the bronze bull never does:

    - Take cover
  habits:
  - avoid: TakeCover
    when: always
  also:
  - avoid: SeekCover
    when: always
  beyond: false
  kind: list
- game: arena
  species: sand revenant
  text: |
    ## Tactics

    ### When surrounded

    - Does not flee.
  habits:
  - avoid: Retreat
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - avoid: Flee
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: heading
- game: arena
  species: twin ooze
  text: |
    Near death, the ooze splits in two.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: javelin skink
  text: |
    It favours ranged attacks.
  habits:
  - prefer: UseRanged
    when: always
  also:
  - prefer: Kite
    when: always
  - prefer: Shoot
    when: always
  - prefer: MaintainDistance
    when: always
  beyond: false
  kind: paraphrase
- game: arena
  species: black headsman
  text: |
    It never passes up the chance to deliver the coup de grace.
  habits:
  - prefer: Execute
    when: always
  also:
  - prefer: FinishMove
    when: always
  beyond: false
  kind: idiom
- game: arena
  species: lantern moth
  text: |
    The lantern moth withdraws at dawn.
  habits:
  - prefer: Retreat
    when: world.sunlight
  also:
  - prefer: Flee
    when: world.sunlight
  beyond: false
  kind: condition
- game: arena
  species: mother drake
  text: |
    She charges whenever her eggs are touched.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: sand shark
  text: |
    When wounded, it burrows into the ground.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: ember newt
  text: |
    Wound it and it flees.
  habits:
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: condition
- game: arena
  species: wyvern
  text: |
    It spits from afar, and bites when a foe is close.
  habits:
  - prefer: Shoot
    when: not any(entity.foe and entity.distance < 6)
  - prefer: Special
    when: any(entity.foe and entity.distance < 3)
  also:
  - prefer: UseRanged
    when: not any(entity.foe and entity.distance < 6)
  - prefer: SpecialAbility
    when: any(entity.foe and entity.distance < 3)
  beyond: false
  kind: two-habits
- game: mine
  species: stone troll
  text: |
    Like all its kind, it fears daylight.
  habits:
  - avoid: Chase
    when: self.position > 6 or self.position < -6
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: pearl crab
  text: |
    Its shell is the colour of weak tea.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: ogre mage
  text: |
    Those who charge it seldom live to boast.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: mirror fox
  text: |
    When a foe draws near, it sidesteps the blow.
  habits:
  - prefer: Dodge
    when: any(entity.foe and entity.distance < 3)
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: bristle hog
  text: |
    Its hide fetches nine crowns at the tannery.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: mine
  species: soot troll
  text: |
    It is untrue that the troll stomps when surrounded.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: willow witch
  text: |
    Ballads have her conjuring wolves at night, but ballads lie.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: tin sentry
  text: |
    ## Rejected ideas

    - Summons minions when hurt
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: howler
  text: |
    TODO (audio): the roar needs more bass.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: war shaman
  text: |
    HP < 25%: summon minions.
  habits:
  - prefer: Summon
    when: self.health < 25%
  also:
  - prefer: CallMinions
    when: self.health < 25%
  - prefer: Call
    when: self.health < 25%
  beyond: false
  kind: condition
- game: arena
  species: fen panther
  text: |
    A wounded fen panther will not pounce.
  habits:
  - avoid: Pounce
    when: self.health < 35%
  also:
  - avoid: Leap
    when: self.health < 35%
  beyond: false
  kind: condition
- game: arena
  species: goblin boss
  text: |
    Cornered, he calls in reinforcements.
  habits:
  - prefer: Summon
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: CallMinions
    when: count(entity.foe and entity.distance < 5) >= 2
  - prefer: Call
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: idiom
- game: arena
  species: nosferat
  text: |
    ## Weaknesses

    - Sunlight
  habits:
  - avoid: Ambush
    when: world.sunlight
  - avoid: Flank
    when: world.sunlight
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: rune golem
  text: |
    It roars whenever someone speaks its maker's name.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: elder troll
  text: |
    Last spring it chased a surveyor all the way to the ferry.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: mill bogle
  text: |
    On the night of the great flood, it howled until morning.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: tunnel maw
  text: |
    A knight of the Ninth Order never retreats, which is why so many lie in its larder.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: damp troll
  text: |
    It goes home whenever the shift whistle blows.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: rust crawler
  text: |
    It likes to disarm its opponents.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: knuckle troll
  text: |
    Its club is a pit prop studded with nails.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: swamp hydra
  text: |
    The town militia patrols the causeway at night.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: river hag
  text: |
    She ambushes only while standing in water.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: black shuck
  text: |
    The old tale that it flees from daylight is simply false.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: legion husk
  text: |
    It fights to the last breath and never gives an inch.
  habits:
  - avoid: Retreat
    when: always
  also:
  - avoid: MoveAway
    when: always
  - avoid: Flee
    when: always
  beyond: false
  kind: idiom
- game: arena
  species: lake horror
  text: |
    Does it ambush? Nobody has come back to say.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: lime ooze
  text: |
    <!-- It never flees. -->
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: furnace tyrant
  text: |
    ## Below 30% health

    The tyrant roars.
  habits:
  - prefer: Roar
    when: self.health < 30%
  also:
  - prefer: Rally
    when: self.health < 30%
  beyond: false
  kind: heading
- game: arena
  species: well nixie
  text: |
    It is native to the hot springs of the eastern hills.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: amber serpent
  text: |
    The serpent is able to paralyse a grown ox.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: salt slug
  text: |
    It retreats when it rains.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: tundra yeti
  text: |
    It never patrols in summer.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: deep troll
  text: |
    In daylight it returns home.
  habits:
  - prefer: Return
    when: self.position > 6 or self.position < -6
  also:
  - prefer: Home
    when: self.position > 6 or self.position < -6
  beyond: false
  kind: condition
- game: arena
  species: chained titan
  text: |
    It once summoned a host of ten thousand, at the fall of the Second Empire.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: red cap
  text: |
    It charges when healthy and flees when wounded.
  habits:
  - prefer: Burst
    when: self.health > 80%
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: MeleeCombo
    when: self.health > 80%
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: two-habits
- game: arena
  species: ghost pike
  text: |
    Its supposed fear of silver was invented by silversmiths.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: vault spider
  text: |
    By habit it works its way round to attack from the rear.
  habits:
  - prefer: Flank
    when: always
  also:
  - prefer: Backstab
    when: always
  - prefer: CircleBehind
    when: always
  beyond: false
  kind: paraphrase
- game: arena
  species: day walker
  text: |
    It is not afraid of sunlight.
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: arena
  species: thistle archer
  text: |
    Shoot has a two-second cooldown.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: hill wyrm
  text: |
    Shepherds flee at the first glimpse of its crest.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: mire toad
  text: |
    When it is both hurt and surrounded, the toad runs away.
  habits:
  - prefer: Retreat
    when: (self.health < 35%) and (count(entity.foe and entity.distance < 5) >= 2)
  also:
  - prefer: Flee
    when: (self.health < 35%) and (count(entity.foe and entity.distance < 5) >= 2)
  beyond: false
  kind: condition
- game: arena
  species: belfry bat
  text: |
    At the sound of church bells, it flees.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: mimic
  text: |
    It usually disguises itself as one of the heroes.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: coral brute
  text: |
    | Trigger | Response |
    |---|---|
    | Cornered | Shoves |
  habits:
  - prefer: Shove
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: SeparateEnemies
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: table
- game: mine
  species: old grumble
  text: |
    Old Grumble seldom stomps.
  habits:
  - avoid: Stomp
    when: always
  also: []
  beyond: false
  kind: negation
- game: arena
  species: silt giant
  text: |
    > "Bigger than my barn, and uglier." (a farmer of Lowmere)
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: grey render
  text: |
    Its smaller cousin, the marsh render, ambushes from the rushes.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: void priest
  text: |
    It can summon lesser spirits.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: sewer king
  text: |
    The sewer king summons only when he is outnumbered.
  habits:
  - avoid: Summon
    when: not (count(entity.foe and entity.distance < 5) >= 2)
  also:
  - prefer: Summon
    when: count(entity.foe and entity.distance < 5) >= 2
  - avoid: CallMinions
    when: not (count(entity.foe and entity.distance < 5) >= 2)
  - avoid: Call
    when: not (count(entity.foe and entity.distance < 5) >= 2)
  - prefer: CallMinions
    when: count(entity.foe and entity.distance < 5) >= 2
  - prefer: Call
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: condition
- game: arena
  species: glow beetle
  text: |
    The larvae take seven years to mature.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: sable drake
  text: |
    - ~~Always pounces on a lone foe~~ (cut after playtest)
  habits: []
  also: []
  beyond: false
  kind: struck
- game: mine
  species: slag troll
  text: |
    When swarmed, it throws boulders.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: pine dryad
  text: |
    At night she sets snares.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: gravel troll
  text: |
    With no goblin near, it takes a breather.
  habits:
  - prefer: Breathe
    when: not (any(entity.distance < 2))
  also:
  - prefer: Rest
    when: not (any(entity.distance < 2))
  beyond: false
  kind: idiom
- game: arena
  species: pale cantor
  text: |
    With a paladin at hand, the cantor backs away.
  habits:
  - prefer: MoveAway
    when: any(entity.defender and entity.distance < 3)
  also:
  - prefer: Retreat
    when: any(entity.defender and entity.distance < 3)
  - prefer: Kite
    when: any(entity.defender and entity.distance < 3)
  - prefer: Flee
    when: any(entity.defender and entity.distance < 3)
  - prefer: MaintainDistance
    when: any(entity.defender and entity.distance < 3)
  beyond: false
  kind: condition
- game: arena
  species: briar knight
  text: |
    While unhurt and facing a single foe, it never calls minions.
  habits:
  - avoid: Summon
    when: (self.health > 80%) and (world.players == 1)
  also:
  - avoid: CallMinions
    when: (self.health > 80%) and (world.players == 1)
  - avoid: Call
    when: (self.health > 80%) and (world.players == 1)
  beyond: false
  kind: condition
- game: arena
  species: jade idol
  text: |
    In daylight it refuses to:

    1. Summon minions
  habits:
  - avoid: Summon
    when: world.sunlight
  also:
  - avoid: CallMinions
    when: world.sunlight
  - avoid: Call
    when: world.sunlight
  beyond: false
  kind: list
- game: arena
  species: antler spirit
  text: |
    Concept art should lean on birch bark and frost.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: tusk ogre
  text: |
    Its favourite move is a two-handed shove.
  habits:
  - prefer: Shove
    when: always
  also:
  - prefer: SeparateEnemies
    when: always
  beyond: false
  kind: plain
- game: arena
  species: clay watchman
  text: |
    After dark, the watchman makes its rounds.
  habits:
  - prefer: Patrol
    when: not world.sunlight
  also:
  - prefer: WalkRoute
    when: not world.sunlight
  beyond: false
  kind: idiom
- game: arena
  species: carrion crow
  text: |
    Come sunrise, it beats a hasty retreat.
  habits:
  - prefer: Retreat
    when: world.sunlight
  also:
  - prefer: Flee
    when: world.sunlight
  beyond: false
  kind: idiom
- game: arena
  species: hollow elk
  text: |
    When injured it rests, provided no enemy is near.
  habits:
  - prefer: Recover
    when: (self.health < 35%) and not (any(entity.foe and entity.distance < 3))
  also:
  - prefer: Rest
    when: (self.health < 35%) and not (any(entity.foe and entity.distance < 3))
  beyond: false
  kind: condition
- game: arena
  species: mud lurch
  text: |
    Locals call it Old Gravy.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: chalk wight
  text: |
    It seeks cover in sunlight or when bloodied.
  habits:
  - prefer: TakeCover
    when: (world.sunlight) or (self.health < 35%)
  also:
  - prefer: SeekCover
    when: (world.sunlight) or (self.health < 35%)
  beyond: false
  kind: condition
- game: arena
  species: magma toad
  text: |
    Flame does it no harm at all.
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: arena
  species: dread boar
  text: |
    ## How to fight it

    - Dodge, then circle behind.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: moor werewolf
  text: |
    **Weakness:** silver.
  habits:
  - avoid: MeleeCombo
    when: any(entity.rusher and entity.distance < 3)
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: tar demon
  text: |
    Preferred tactics:

    * Crowd control
  habits:
  - prefer: CrowdControl
    when: always
  also: []
  beyond: false
  kind: list
- game: arena
  species: deep angler
  text: |
    | Ability | Damage |
    |---|---|
    | Bite | 14 |
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: steppe manticore
  text: |
    | Move | How often |
    |---|---|
    | Retreat | Never |
  habits:
  - avoid: Retreat
    when: always
  also:
  - avoid: Flee
    when: always
  beyond: false
  kind: table
- game: arena
  species: gloom cat
  text: |
    A gloom cat habitually stalks whatever it means to eat.
  habits:
  - prefer: Stalk
    when: always
  also:
  - prefer: Creep
    when: always
  beyond: false
  kind: plain
- game: mine
  species: nickel troll
  text: |
    Swarmed, it never fails to stomp.
  habits:
  - prefer: Stomp
    when: count(entity.distance < 3) >= 3
  also: []
  beyond: false
  kind: negation
- game: arena
  species: bark goblin
  text: |
    In broad daylight it ducks behind the nearest pillar.
  habits:
  - prefer: TakeCover
    when: world.sunlight
  also:
  - prefer: SeekCover
    when: world.sunlight
  beyond: false
  kind: paraphrase
- game: arena
  species: ash herald
  text: |
    The first specimen was ambushed by dwarves and sold to a museum.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: ridge stalker
  text: |
    Its prey usually hides at night.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: cloister haunt
  text: |
    The ruin it inhabits was built as a mountain retreat for monks.
  habits: []
  also: []
  beyond: false
  kind: word-sense
- game: arena
  species: root horror
  text: |
    | Trait | Value |
    |---|---|
    | Favoured tactic | Ambush |
  habits:
  - prefer: Ambush
    when: always
  also:
  - prefer: LieInWait
    when: always
  beyond: false
  kind: table
- game: arena
  species: plague monk
  text: |
    ~~Retreats when wounded.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: alley ghoul
  text: |
    Above all else it dreads being surrounded.
  habits:
  - avoid: Burst
    when: count(entity.foe and entity.distance < 5) >= 2
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: grave worm
  text: |
    ## Loot

    - Three teeth and a cracked lantern
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: pond kelpie
  text: |
    Horses are afraid of fire, and so the carters who pass its pool carry no torches.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: night gaunt
  text: |
    During the day it avoids melee.
  habits:
  - avoid: Burst
    when: world.sunlight
  also:
  - avoid: MeleeCombo
    when: world.sunlight
  beyond: false
  kind: condition
- game: mine
  species: coal troll
  text: |
    When swarmed, the troll stomps.
  habits:
  - prefer: Stomp
    when: count(entity.distance < 3) >= 3
  also: []
  beyond: false
  kind: condition
- game: arena
  species: hoard imp
  text: |
    It always steals the party's potions.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: bone duellist
  text: |
    Design intent: the duellist should parry a lot.
  habits:
  - prefer: Parry
    when: always
  also: []
  beyond: false
  kind: plain
- game: mine
  species: boulder troll
  text: |
    It can smash an ore cart flat.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: plague rat
  text: |
    Outnumbered, the plague rat turns tail.
  habits:
  - prefer: Retreat
    when: count(entity.foe and entity.distance < 5) >= 2
  also:
  - prefer: Flee
    when: count(entity.foe and entity.distance < 5) >= 2
  beyond: false
  kind: idiom
- game: arena
  species: garlic bane
  text: |
    | Situation | Behaviour |
    |---|---|
    | Smells garlic | Withdraws |
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: peat imp
  text: |
    Badly mauled, it bolts for safety.
  habits:
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: paraphrase
- game: arena
  species: cliff gorgon
  text: |
    Her lesser sisters may run away, but the cliff gorgon never does.
  habits:
  - avoid: Retreat
    when: always
  also:
  - avoid: Flee
    when: always
  beyond: false
  kind: other-creature
- game: mine
  species: slate troll
  text: |
    It usually guards the gold.
  habits:
  - prefer: Guard
    when: always
  also: []
  beyond: false
  kind: plain
- game: mine
  species: pit troll
  text: |
    The goblins return home as soon as they have a nugget.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: moon adder
  text: |
    At night, if a foe is within reach, it bites.
  habits:
  - prefer: Special
    when: (not world.sunlight) and (any(entity.foe and entity.distance < 3))
  also:
  - prefer: SpecialAbility
    when: (not world.sunlight) and (any(entity.foe and entity.distance < 3))
  beyond: false
  kind: condition
- game: arena
  species: bog mummy
  text: |
    | Circumstance | Avoids |
    |:--|:--|
    | Daylight | Patrolling |
  habits:
  - avoid: Patrol
    when: world.sunlight
  also:
  - avoid: WalkRoute
    when: world.sunlight
  beyond: false
  kind: table
- game: arena
  species: mute stag
  text: |
    It hardly ever roars.
  habits:
  - avoid: Roar
    when: always
  also:
  - avoid: Rally
    when: always
  beyond: false
  kind: negation
- game: arena
  species: dune jackal
  text: |
    It does not hesitate to flee when injured.
  habits:
  - prefer: Retreat
    when: self.health < 35%
  also:
  - prefer: Flee
    when: self.health < 35%
  beyond: false
  kind: negation
- game: arena
  species: moss giant
  text: |
    Moss giants rarely bother to dodge.
  habits:
  - avoid: Dodge
    when: always
  also: []
  beyond: false
  kind: negation
