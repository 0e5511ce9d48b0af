# Lore sentences in the form of development.yaml, written and labelled by a language model that saw neither those nor the reader.
# They only score the reader. If you tune it on them, move them to development.yaml and write new ones.
- game: arena
  species: barrow hound
  text: |
    The barrow hound opens most fights by howling.
  habits:
  - {prefer: Roar, when: always}
  also:
  - {prefer: Rally, when: always}
  beyond: false
  kind: plain
- game: arena
  species: slag beetle
  text: |
    Slag beetles habitually spit at whatever disturbs them.
  habits:
  - {prefer: Shoot, when: always}
  also:
  - {prefer: UseRanged, when: always}
  beyond: false
  kind: plain
- game: arena
  species: tomb sentinel
  text: |
    This construct spends its waking hours guarding the altar.
  habits:
  - {prefer: GuardAltar, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: reed stalker
  text: |
    As a rule, the beast stalks its quarry.
  habits:
  - {prefer: Stalk, when: always}
  also:
  - {prefer: Creep, when: always}
  beyond: false
  kind: plain
- game: arena
  species: bone piper
  text: |
    Design intent: the Piper should summon as often as possible.
  habits:
  - {prefer: Summon, when: always}
  also:
  - {prefer: CallMinions, when: always}
  - {prefer: Call, when: always}
  beyond: false
  kind: plain
- game: arena
  species: cinder imp
  text: |
    A born coward with a good arm, the imp likes to keep its distance.
  habits:
  - {prefer: Kite, when: always}
  also:
  - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: plain
- game: arena
  species: crag ape
  text: |
    Crag apes are fond of shoving people.
  habits:
  - {prefer: Shove, when: always}
  also:
  - {prefer: SeparateEnemies, when: always}
  beyond: false
  kind: plain
- game: arena
  species: glass mantis
  text: |
    Expect it to go for the flank.
  habits:
  - {prefer: Flank, when: always}
  also:
  - {prefer: CircleBehind, when: always}
  beyond: false
  kind: plain
- game: arena
  species: lantern warden
  text: |
    Usually found patrolling.
  habits:
  - {prefer: Patrol, when: always}
  also:
  - {prefer: WalkRoute, when: always}
  beyond: false
  kind: plain
- game: arena
  species: thorn lynx
  text: |
    Pouncing is the thorn lynx's favourite move.
  habits:
  - {prefer: Pounce, when: always}
  also:
  - {prefer: Leap, when: always}
  beyond: false
  kind: plain
- game: arena
  species: marsh gremlin
  text: |
    As soon as it is injured, the gremlin runs away.
  habits:
  - {prefer: Retreat, when: self.health < 35%}
  also:
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: ash revenant
  text: |
    The revenant charges for as long as it remains unhurt.
  habits:
  - {prefer: Burst, when: self.health > 80%}
  also:
  - {prefer: MeleeCombo, when: self.health > 80%}
  beyond: false
  kind: condition
- game: arena
  species: dusk prowler
  text: |
    After dark the prowlers lurk.
  habits:
  - {prefer: Ambush, when: not world.sunlight}
  also:
  - {prefer: LieInWait, when: not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: grave moth
  text: |
    Come sunrise, it seeks cover.
  habits:
  - {prefer: TakeCover, when: world.sunlight}
  also:
  - {prefer: SeekCover, when: world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: brine ogre
  text: |
    Surround a brine ogre and it will bellow.
  habits:
  - {prefer: Roar, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: Rally, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: quill fiend
  text: |
    It hurls its quills whenever the party is out of reach.
  habits:
  - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  also:
  - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: condition
- game: arena
  species: pit basilisk
  text: |
    Should an adventurer come within reach, the basilisk paralyses him.
  habits:
  - {prefer: Stun, when: any(entity.foe and entity.distance < 3)}
  also:
  - {prefer: StunPriority, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: shrine golem
  text: |
    If the altar is threatened, the golem defends it.
  habits:
  - {prefer: GuardAltar, when: world.objective > 50%}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: hollow knight
  text: |
    In a duel, the Hollow Knight favours the parry.
  habits:
  - {prefer: Parry, when: world.players == 1}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: rat matron
  text: |
    Below 25% health she calls minions.
  habits:
  - {prefer: Summon, when: self.health < 25%}
  also:
  - {prefer: CallMinions, when: self.health < 25%}
  - {prefer: Call, when: self.health < 25%}
  beyond: false
  kind: condition
- game: arena
  species: fen drake
  text: |
    A wounded fen drake will withdraw.
  habits:
  - {prefer: Retreat, when: self.health < 35%}
  also:
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: chapel ghoul
  text: |
    With a paladin at its elbow, the ghoul dodges.
  habits:
  - {prefer: Dodge, when: any(entity.defender and entity.distance < 3)}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: wicker man
  text: |
    It takes cover the moment an archer has it in sight.
  habits:
  - {prefer: TakeCover, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also:
  - {prefer: SeekCover, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  beyond: false
  kind: condition
- game: arena
  species: rust wraith
  text: |
    AI note: HP under 15% -> flee.
  habits:
  - {prefer: Retreat, when: self.health < 15%}
  also:
  - {prefer: Flee, when: self.health < 15%}
  beyond: false
  kind: condition
- game: arena
  species: moon boar
  text: |
    When it is both bloodied and outnumbered, the boar flees.
  habits:
  - {prefer: Retreat, when: self.health < 35% and count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: Flee, when: self.health < 35% and count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: crypt spider
  text: |
    At night, if it faces a single foe, the spider pounces.
  habits:
  - {prefer: Pounce, when: not world.sunlight and world.players == 1}
  also:
  - {prefer: Leap, when: not world.sunlight and world.players == 1}
  beyond: false
  kind: condition
- game: arena
  species: salt hag
  text: |
    The hag conjures her servants whenever she is hurt or surrounded.
  habits:
  - {prefer: Summon, when: self.health < 35% or count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: CallMinions, when: self.health < 35% or count(entity.foe and entity.distance < 5) >= 2}
  - {prefer: Call, when: self.health < 35% or count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: storm ram
  text: |
    While healthy it charges, provided the sun is not up.
  habits:
  - {prefer: Burst, when: self.health > 80% and not world.sunlight}
  also:
  - {prefer: MeleeCombo, when: self.health > 80% and not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: iron jackal
  text: |
    Only when it is near death does the jackal retreat.
  habits:
  - {avoid: Retreat, when: not (self.health < 35%)}
  also:
  - {prefer: Retreat, when: self.health < 35%}
  - {avoid: Flee, when: not (self.health < 35%)}
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: pale lurker
  text: |
    It ambushes only in darkness.
  habits:
  - {avoid: Ambush, when: world.sunlight}
  also:
  - {prefer: Ambush, when: not world.sunlight}
  - {avoid: LieInWait, when: world.sunlight}
  - {prefer: LieInWait, when: not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: tar elemental
  text: |
    So long as its health stays above 60%, it keeps on charging.
  habits:
  - {prefer: Burst, when: self.health > 60%}
  also:
  - {prefer: MeleeCombo, when: self.health > 60%}
  beyond: false
  kind: condition
- game: arena
  species: gallows crow
  text: |
    Cornered, it lunges.
  habits:
  - {prefer: Leap, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: Pounce, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: oathbound wight
  text: |
    Under no circumstances will the wight retreat.
  habits:
  - {avoid: Retreat, when: always}
  also:
  - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: cave bear
  text: |
    Cave bears rarely bother to flank.
  habits:
  - {avoid: Flank, when: always}
  also:
  - {avoid: CircleBehind, when: always}
  beyond: false
  kind: negation
- game: arena
  species: mute horror
  text: |
    You will never hear one roar.
  habits:
  - {avoid: Roar, when: always}
  also:
  - {avoid: Rally, when: always}
  beyond: false
  kind: negation
- game: arena
  species: gilded lion
  text: |
    It does not skulk; such things are beneath it.
  habits:
  - {avoid: Ambush, when: always}
  also:
  - {avoid: LieInWait, when: always}
  beyond: false
  kind: negation
- game: arena
  species: frost widow
  text: |
    She won't leap while she is injured.
  habits:
  - {avoid: Leap, when: self.health < 35%}
  also:
  - {avoid: Pounce, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: dune worm
  text: |
    The worm never summons unless it is outnumbered.
  habits:
  - {avoid: Summon, when: not (count(entity.foe and entity.distance < 5) >= 2)}
  also:
  - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  - {avoid: CallMinions, when: not (count(entity.foe and entity.distance < 5) >= 2)}
  - {avoid: Call, when: not (count(entity.foe and entity.distance < 5) >= 2)}
  - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
  - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: negation
- game: arena
  species: ember stag
  text: |
    The stag neither hides nor flees.
  habits:
  - {avoid: Hide, when: always}
  - {avoid: Retreat, when: always}
  also:
  - {avoid: LieInWait, when: always}
  - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: plague friar
  text: |
    He never fails to summon when he is wounded.
  habits:
  - {prefer: Summon, when: self.health < 35%}
  also:
  - {prefer: CallMinions, when: self.health < 35%}
  - {prefer: Call, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: carrion tiger
  text: |
    It does not hesitate to pounce on a lone foe.
  habits:
  - {prefer: Pounce, when: world.players == 1}
  also:
  - {prefer: Leap, when: world.players == 1}
  beyond: false
  kind: negation
- game: arena
  species: bell gargoyle
  text: |
    Gargoyles hardly ever patrol by day.
  habits:
  - {avoid: Patrol, when: world.sunlight}
  also:
  - {avoid: WalkRoute, when: world.sunlight}
  beyond: false
  kind: negation
- game: arena
  species: siege tortoise
  text: |
    Must NOT dodge.
  habits:
  - {avoid: Dodge, when: always}
  also: []
  beyond: false
  kind: negation
- game: arena
  species: blood leech
  text: |
    Not until it is bleeding will it withdraw.
  habits:
  - {avoid: Retreat, when: not (self.health < 35%)}
  also:
  - {prefer: Retreat, when: self.health < 35%}
  - {avoid: Flee, when: not (self.health < 35%)}
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: war mammoth
  text: |
    It cannot resist charging.
  habits:
  - {prefer: Burst, when: always}
  also:
  - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: negation
- game: arena
  species: mist weaver
  text: |
    Except when a foe is close, the weaver refuses to enter melee.
  habits:
  - {avoid: Burst, when: not any(entity.foe and entity.distance < 3)}
  also:
  - {prefer: Burst, when: any(entity.foe and entity.distance < 3)}
  - {avoid: MeleeCombo, when: not any(entity.foe and entity.distance < 3)}
  - {prefer: MeleeCombo, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: negation
- game: arena
  species: gutter kobold
  text: |
    Once hurt, a kobold takes to its heels.
  habits:
  - {prefer: Retreat, when: self.health < 35%}
  also:
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: black minotaur
  text: |
    Retreat is not in its vocabulary.
  habits:
  - {avoid: Retreat, when: always}
  also:
  - {avoid: Flee, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: willow shade
  text: |
    It likes to keep its enemies at arm's length.
  habits:
  - {prefer: Kite, when: always}
  also:
  - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: dust hyena
  text: |
    It turns tail as soon as it is outnumbered.
  habits:
  - {prefer: Retreat, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: Flee, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: idiom
- game: arena
  species: mirror duelist
  text: |
    He wouldn't be caught dead taking cover.
  habits:
  - {avoid: TakeCover, when: always}
  also:
  - {avoid: SeekCover, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: forge brute
  text: |
    The brute loves nothing better than going toe to toe.
  habits:
  - {prefer: Burst, when: always}
  also:
  - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: thistle goblin
  text: |
    On its last legs, it beats a hasty retreat.
  habits:
  - {prefer: Retreat, when: self.health < 35%}
  also:
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: copper captain
  text: |
    When the captain is surrounded he sends for reinforcements.
  habits:
  - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
  - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: idiom
- game: arena
  species: onyx panther
  text: |
    Ambush is its bread and butter.
  habits:
  - {prefer: Ambush, when: always}
  also:
  - {prefer: LieInWait, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: stone thane
  text: |
    The thane has no stomach for ambushes.
  habits:
  - {avoid: Ambush, when: always}
  also:
  - {avoid: LieInWait, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: spine lizard
  text: |
    It prefers to pelt intruders with missiles.
  habits:
  - {prefer: Shoot, when: always}
  also:
  - {prefer: UseRanged, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: alley ghast
  text: |
    Its habit is to work its way round to an opponent's rear.
  habits:
  - {prefer: Flank, when: always}
  also:
  - {prefer: CircleBehind, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: moss giant
  text: |
    Badly mauled, the giant stops to recuperate.
  habits:
  - {prefer: Recover, when: self.health < 35%}
  also:
  - {prefer: Rest, when: self.health < 35%}
  beyond: false
  kind: paraphrase
- game: arena
  species: clockwork sentry
  text: |
    The sentry endlessly makes its rounds of the hall.
  habits:
  - {prefer: Patrol, when: always}
  also:
  - {prefer: WalkRoute, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: headsman spirit
  text: |
    It delights in delivering the coup de grace.
  habits:
  - {prefer: Execute, when: always}
  also:
  - {prefer: FinishMove, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: silk assassin
  text: |
    Between nightfall and morning she conceals herself.
  habits:
  - {prefer: Hide, when: not world.sunlight}
  also:
  - {prefer: LieInWait, when: not world.sunlight}
  beyond: false
  kind: paraphrase
- game: arena
  species: river eel
  text: |
    The eel tends to sidestep incoming blows.
  habits:
  - {prefer: Dodge, when: always}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: pond nixie
  text: |
    She bolts for safety once grievously harmed.
  habits:
  - {prefer: Retreat, when: self.health < 35%}
  also:
  - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: paraphrase
- game: arena
  species: swamp oracle
  text: |
    She casts from afar and flees when anyone gets near.
  habits:
  - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  - {prefer: Retreat, when: any(entity.foe and entity.distance < 3)}
  also:
  - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  - {prefer: Flee, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: compound
- game: arena
  species: twin-tailed fox
  text: |
    By night it stalks; by day it takes cover.
  habits:
  - {prefer: Stalk, when: not world.sunlight}
  - {prefer: TakeCover, when: world.sunlight}
  also:
  - {prefer: Creep, when: not world.sunlight}
  - {prefer: SeekCover, when: world.sunlight}
  beyond: false
  kind: compound
- game: arena
  species: horned reaver
  text: |
    Reavers always charge and never withdraw.
  habits:
  - {prefer: Burst, when: always}
  - {avoid: Retreat, when: always}
  also:
  - {prefer: MeleeCombo, when: always}
  - {avoid: Flee, when: always}
  beyond: false
  kind: compound
- game: arena
  species: pack mother
  text: |
    When bloodied, she howls and then summons her litter.
  habits:
  - {prefer: Roar, when: self.health < 35%}
  - {prefer: Summon, when: self.health < 35%}
  also:
  - {prefer: Rally, when: self.health < 35%}
  - {prefer: CallMinions, when: self.health < 35%}
  - {prefer: Call, when: self.health < 35%}
  beyond: false
  kind: compound
- game: arena
  species: sand cobra
  text: |
    Rather than flee, a cornered cobra spits.
  habits:
  - {prefer: Shoot, when: count(entity.foe and entity.distance < 5) >= 2}
  - {avoid: Retreat, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: UseRanged, when: count(entity.foe and entity.distance < 5) >= 2}
  - {avoid: Flee, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: compound
- game: arena
  species: grey manticore
  text: |
    It lunges while fresh but keeps away once wounded.
  habits:
  - {prefer: Leap, when: self.health > 80%}
  - {prefer: Kite, when: self.health < 35%}
  also:
  - {prefer: Pounce, when: self.health > 80%}
  - {prefer: MaintainDistance, when: self.health < 35%}
  beyond: false
  kind: compound
- game: arena
  species: elder gnoll
  text: |
    Although its pups scatter and flee, the elder gnoll never retreats.
  habits:
  - {avoid: Retreat, when: always}
  also:
  - {avoid: Flee, when: always}
  beyond: false
  kind: other-creature
- game: arena
  species: bramble wolf
  text: |
    The wolf, which shepherds hide from all winter, prefers to flank.
  habits:
  - {prefer: Flank, when: always}
  also:
  - {prefer: CircleBehind, when: always}
  beyond: false
  kind: other-creature
- game: arena
  species: vault mimic
  text: |
    Things it never does:

    - Patrol
  habits:
  - {avoid: Patrol, when: always}
  also:
  - {avoid: WalkRoute, when: always}
  beyond: false
  kind: list
- game: arena
  species: coral witch
  text: |
    When wounded, she will:

    - summon her crabs
  habits:
  - {prefer: Summon, when: self.health < 35%}
  also:
  - {prefer: CallMinions, when: self.health < 35%}
  - {prefer: Call, when: self.health < 35%}
  beyond: false
  kind: list
- game: arena
  species: ridge harpy
  text: |
    Favoured tactics:

    1. Kiting
  habits:
  - {prefer: Kite, when: always}
  also:
  - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: list
- game: arena
  species: soot devil
  text: |
    ## Combat notes

    - **Outnumbered:** withdraws
  habits:
  - {prefer: Retreat, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: Flee, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: list
- game: arena
  species: lichen troll
  text: |
    In daylight it refuses to:

    * charge
  habits:
  - {avoid: Burst, when: world.sunlight}
  also:
  - {avoid: MeleeCombo, when: world.sunlight}
  beyond: false
  kind: list
- game: arena
  species: tunnel creeper
  text: |
    ## AI

    - low health: no pouncing
  habits:
  - {avoid: Pounce, when: self.health < 35%}
  also:
  - {avoid: Leap, when: self.health < 35%}
  beyond: false
  kind: list
- game: arena
  species: wax abbot
  text: |
    The abbot avoids the following:

    - melee, when surrounded
  habits:
  - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {avoid: MeleeCombo, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: list
- game: arena
  species: shard wisp
  text: |
    ## Behaviour

    - Shoots (only if the players are far)
  habits:
  - {avoid: Shoot, when: any(entity.foe and entity.distance < 6)}
  also:
  - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  - {avoid: UseRanged, when: any(entity.foe and entity.distance < 6)}
  - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: list
- game: arena
  species: peat mummy
  text: |
    ## When surrounded

    It whirls.
  habits:
  - {prefer: Blast, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: AOEAtCluster, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: heading
- game: arena
  species: owl demon
  text: |
    ## At night

    The demon does not patrol.
  habits:
  - {avoid: Patrol, when: not world.sunlight}
  also:
  - {avoid: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: heading
- game: arena
  species: chain fiend
  text: |
    ## Tactics

    ### Against a single foe

    - Stuns
  habits:
  - {prefer: Stun, when: world.players == 1}
  also:
  - {prefer: StunPriority, when: world.players == 1}
  beyond: false
  kind: heading
- game: arena
  species: granite bull
  text: |
    ## Never

    - Takes cover
  habits:
  - {avoid: TakeCover, when: always}
  also:
  - {avoid: SeekCover, when: always}
  beyond: false
  kind: heading
- game: arena
  species: star spawn
  text: |
    ## Below 20% health

    Roars constantly.
  habits:
  - {prefer: Roar, when: self.health < 20%}
  also:
  - {prefer: Rally, when: self.health < 20%}
  beyond: false
  kind: heading
- game: arena
  species: gorse cat
  text: |
    ## After dark

    If a foe is near, it springs.
  habits:
  - {prefer: Leap, when: not world.sunlight and any(entity.foe and entity.distance < 3)}
  also:
  - {prefer: Pounce, when: not world.sunlight and any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: heading
- game: arena
  species: mud salamander
  text: |
    | Trigger | Response |
    |---|---|
    | Injured | Takes cover |
  habits:
  - {prefer: TakeCover, when: self.health < 35%}
  also:
  - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: table
- game: arena
  species: bronze harrier
  text: |
    | Action | When |
    |---|---|
    | Shoot | Enemies are distant |
  habits:
  - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  also:
  - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: table
- game: arena
  species: ink horror
  text: |
    | State | Prefers | Avoids |
    |---|---|---|
    | Outnumbered | Blast | Stalking |
  habits:
  - {prefer: Blast, when: count(entity.foe and entity.distance < 5) >= 2}
  - {avoid: Stalk, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
  - {prefer: AOEAtCluster, when: count(entity.foe and entity.distance < 5) >= 2}
  - {avoid: Creep, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: table
- game: arena
  species: tundra yeti
  text: |
    | Move | How often |
    |:--|:--|
    | Retreat | Never |
  habits:
  - {avoid: Retreat, when: always}
  also:
  - {avoid: Flee, when: always}
  beyond: false
  kind: table
- game: arena
  species: vesper bat
  text: |
    | By day | By night |
    |---|---|
    | Hides | Pounces |
  habits:
  - {prefer: Hide, when: world.sunlight}
  - {prefer: Pounce, when: not world.sunlight}
  also:
  - {prefer: LieInWait, when: world.sunlight}
  - {prefer: Leap, when: not world.sunlight}
  beyond: false
  kind: table
- game: arena
  species: rune colossus
  text: |
    | Circumstance | Will not |
    |---|---|
    | Altar is threatened | Withdraw |
  habits:
  - {avoid: Retreat, when: world.objective > 50%}
  also:
  - {avoid: Flee, when: world.objective > 50%}
  beyond: false
  kind: table
- game: arena
  species: scrap goblin
  text: |
    | Stat | Value |
    |---|---|
    | Preferred tactic | Ambush |
  habits:
  - {prefer: Ambush, when: always}
  also:
  - {prefer: LieInWait, when: always}
  beyond: false
  kind: table
- game: arena
  species: cairn beast
  text: |
    When hurt it ~~flees~~ bellows.
  habits:
  - {prefer: Roar, when: self.health < 35%}
  also:
  - {prefer: Rally, when: self.health < 35%}
  beyond: false
  kind: struck
- game: arena
  species: night gaunt
  text: |
    Sunlight burns the gaunt terribly.
  habits:
  - {avoid: Ambush, when: world.sunlight}
  - {avoid: Flank, when: world.sunlight}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: straw walker
  text: |
    It is terrified of open flame.
  habits:
  - {avoid: MeleeCombo, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  - {avoid: Pounce, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: moor werewolf
  text: |
    ## Weaknesses

    - Silver
  habits:
  - {avoid: MeleeCombo, when: any(entity.rusher and entity.distance < 3)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: sin eater
  text: |
    Like all its kind, it is vulnerable to radiant damage.
  habits:
  - {avoid: MeleeCombo, when: any(entity.defender and entity.distance < 3)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: hermit ogre
  text: |
    The ogre dreads being surrounded.
  habits:
  - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: paper lich
  text: |
    | Stat | Value |
    |---|---|
    | Weak to | Fire |
  habits:
  - {avoid: MeleeCombo, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  - {avoid: Pounce, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: cellar vampire
  text: |
    It cannot abide daylight.
  habits:
  - {avoid: Ambush, when: world.sunlight}
  - {avoid: Flank, when: world.sunlight}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: grave knight
  text: |
    Blessed weapons are its bane.
  habits:
  - {avoid: MeleeCombo, when: any(entity.defender and entity.distance < 3)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: hill wyvern
  text: |
    Sheep flee at the first glimpse of its shadow.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: rot treant
  text: |
    Sensible adventurers keep their distance.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: hive queen
  text: |
    Her drones patrol the tunnels at night.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: ice naga
  text: |
    When wounded, players should retreat and regroup.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: cliff roc
  text: |
    It is often ambushed by egg thieves.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: lake serpent
  text: |
    A smaller cousin, the ditch serpent, lurks in the dark.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: amber scorpion
  text: |
    ## How to beat it

    - Flank it and take cover when you are hurt.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: void acolyte
  text: |
    The cultists who summon it seldom live to boast.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: spore hulk
  text: |
    | Party role | Advice |
    |---|---|
    | Archer | Keep your distance |
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: tusked shambler
  text: |
    The village militia never charges when outnumbered.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: crystal crab
  text: |
    Its handlers are afraid of fire.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: pyre hound
  text: |
    The warrior usually parries, then lunges at its throat.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: sky jelly
  text: |
    The jelly can paralyse a grown man.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: dune strider
  text: |
    It is capable of leaping thirty feet.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: candle lich
  text: |
    A candle lich knows how to raise the dead.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: magma toad
  text: |
    Its Blast has a five-second cooldown.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: nettle dryad
  text: |
    She has the power to conjure wasps.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: chasm goat
  text: |
    | Ability | Damage |
    |---|---|
    | Shove | 12 |
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: echo bat
  text: |
    The stun lasts two seconds and ignores armour.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: weeping bride
  text: |
    Contrary to the ballads, it is untrue that she flees at dawn.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: black annis
  text: |
    An old wives' tale has it that she hides when hurt.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: fog giant
  text: |
    Novices wrongly assume that the giant never charges.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: mere kelpie
  text: |
    ## Common misconceptions

    - It retreats when outnumbered.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: dream eater
  text: |
    Nobody knows whether it summons others of its kind.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: corpse candle
  text: |
    The notion that it fears holy water is nonsense.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: well dweller
  text: |
    | Claim | Verdict |
    |---|---|
    | It lurks at night | False |
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: ashen king
  text: |
    He fled the field at Carrow Ford three hundred years ago.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: old tusker
  text: |
    Last spring one of them ambushed a salt caravan.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: marble saint
  text: |
    In life, she guarded the altar of a forgotten god.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: fungal knight
  text: |
    In the alpha build it used to summon when wounded.
  habits: []
  also: []
  beyond: false
  kind: past
- game: arena
  species: gloom newt
  text: |
    ~~Runs away when its health is low.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: brass locust
  text: |
    ## Behaviour

    - ~~Never takes cover~~ (cut)
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: sewer king
  text: |
    | Trigger | Response |
    |---|---|
    | ~~Surrounded~~ | ~~Roars~~ |
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: lamp moth
  text: |
    <!-- It pounces at night. -->
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: rime spectre
  text: |
    Open question: should it kite when outnumbered?
  habits: []
  also: []
  beyond: false
  kind: question
- game: arena
  species: basalt crawler
  text: |
    ## Rejected ideas

    - Flees when bloodied
  habits: []
  also: []
  beyond: false
  kind: question
- game: arena
  species: furnace golem
  text: |
    Flame does it no harm whatsoever.
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: arena
  species: noon wraith
  text: |
    Unusually for a wraith, it is not troubled by sunlight.
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: arena
  species: lead ghoul
  text: |
    ## Immunities

    - Holy
  habits: []
  also: []
  beyond: false
  kind: immunity
- game: arena
  species: plated auroch
  text: |
    Its hide fetches a fine price in the spring.
  habits: []
  also: []
  beyond: false
  kind: homonym
- game: arena
  species: toll ghost
  text: |
    The guild charges ten crowns for a map of its mountain retreat.
  habits: []
  also: []
  beyond: false
  kind: homonym
- game: arena
  species: ivory elk
  text: |
    A pale stripe runs along each flank.
  habits: []
  also: []
  beyond: false
  kind: homonym
- game: arena
  species: cloister shade
  text: |
    Audio: the roar sample needs more bass.
  habits: []
  also: []
  beyond: false
  kind: homonym
- game: arena
  species: mole wyrm
  text: |
    It burrows underground when wounded.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: blink hound
  text: |
    The hound teleports whenever it is surrounded.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: rain crone
  text: |
    She flees whenever it starts to rain.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: opossum fiend
  text: |
    At low health it feigns death.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: magpie devil
  text: |
    It always steals a potion from the party.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: tide ghoul
  text: |
    It charges only at high tide.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: choir banshee
  text: |
    If anyone plays a flute, she howls.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: mercury ooze
  text: |
    ## When hurt

    - Splits into two smaller oozes
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: ruin griffin
  text: |
    It flies up to the rafters at dawn.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: nest viper
  text: |
    | Trigger | Response |
    |---|---|
    | Its eggs are touched | Lunges |
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: mask changeling
  text: |
    It likes to take on the shape of one of the players.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: snow stalker
  text: |
    It never patrols in winter.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: venom bloom
  text: |
    When poisoned, it withdraws.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: lantern eel
  text: |
    It is about nine feet long and smells of wet slate.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: husk pilgrim
  text: |
    Its robes are the colour of old blood.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: chalk giant
  text: |
    ## Habitat

    The downs and quarries of the southern coast.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: gem weevil
  text: |
    ## Loot

    - 2 to 4 carapace shards
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: sable unicorn
  text: |
    Its coat gleams like oil in the moonlight.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: drowned bishop
  text: |
    The name comes from the mitre-shaped crest on its skull.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: cobble toad
  text: |
    | Stat | Value |
    |---|---|
    | Weight | 300 kg |
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: heath wisp
  text: |
    Few scholars have seen one, and fewer have sketched it.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: razor heron
  text: |
    Each feather is as sharp as a sword.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: orchard ghoul
  text: |
    Concept art is due on Friday.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: ember salamander
  text: |
    Its eyes glow like a distant torch.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: cloud ray
  text: |
    Females are somewhat larger than males.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: shaft troll
  text: |
    The shaft troll loves to chase goblins.
  habits:
  - {prefer: Chase, when: always}
  also:
  - {prefer: Hunt, when: always}
  beyond: false
  kind: plain
- game: mine
  species: quartz troll
  text: |
    It usually stomps.
  habits:
  - {prefer: Stomp, when: always}
  also: []
  beyond: false
  kind: plain
- game: mine
  species: coal troll
  text: |
    When swarmed, the coal troll stomps.
  habits:
  - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  also: []
  beyond: false
  kind: condition
- game: mine
  species: tin troll
  text: |
    Let a goblin come within reach and he clubs it.
  habits:
  - {prefer: Club, when: any(entity.distance < 2)}
  also:
  - {prefer: Smash, when: any(entity.distance < 2)}
  beyond: false
  kind: condition
- game: mine
  species: deep troll
  text: |
    In daylight it heads home.
  habits:
  - {prefer: Home, when: self.position > 6 or self.position < -6}
  also:
  - {prefer: Return, when: self.position > 6 or self.position < -6}
  beyond: false
  kind: condition
- game: mine
  species: slate troll
  text: |
    It rests only when no goblin is near.
  habits:
  - {avoid: Rest, when: any(entity.distance < 2)}
  also:
  - {prefer: Rest, when: not any(entity.distance < 2)}
  - {avoid: Breathe, when: any(entity.distance < 2)}
  - {prefer: Breathe, when: not any(entity.distance < 2)}
  beyond: false
  kind: condition
- game: mine
  species: lode troll
  text: |
    If it is surrounded in daylight, it returns to the gold.
  habits:
  - {prefer: Return, when: count(entity.distance < 3) >= 3 and (self.position > 6 or self.position < -6)}
  also:
  - {prefer: Home, when: count(entity.distance < 3) >= 3 and (self.position > 6 or self.position < -6)}
  beyond: false
  kind: condition
- game: mine
  species: iron troll
  text: |
    The iron troll never rests.
  habits:
  - {avoid: Rest, when: always}
  also:
  - {avoid: Breathe, when: always}
  beyond: false
  kind: negation
- game: mine
  species: gravel troll
  text: |
    She won't give chase while surrounded.
  habits:
  - {avoid: Chase, when: count(entity.distance < 3) >= 3}
  also:
  - {avoid: Hunt, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: negation
- game: mine
  species: seam troll
  text: |
    It does not stomp unless it is swarmed.
  habits:
  - {avoid: Stomp, when: not (count(entity.distance < 3) >= 3)}
  also:
  - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: negation
- game: mine
  species: old knocker
  text: |
    With no goblin near, he takes a breather.
  habits:
  - {prefer: Rest, when: not any(entity.distance < 2)}
  also:
  - {prefer: Breathe, when: not any(entity.distance < 2)}
  beyond: false
  kind: idiom
- game: mine
  species: cobalt troll
  text: |
    It seldom pursues anyone.
  habits:
  - {avoid: Chase, when: always}
  also:
  - {avoid: Hunt, when: always}
  beyond: false
  kind: paraphrase
- game: mine
  species: pit troll
  text: |
    It smashes when a goblin is near, but never chases in daylight.
  habits:
  - {prefer: Smash, when: any(entity.distance < 2)}
  - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also:
  - {prefer: Club, when: any(entity.distance < 2)}
  - {avoid: Hunt, when: self.position > 6 or self.position < -6}
  beyond: false
  kind: compound
- game: mine
  species: flint troll
  text: |
    When surrounded, it will not:

    - rest
  habits:
  - {avoid: Rest, when: count(entity.distance < 3) >= 3}
  also:
  - {avoid: Breathe, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: list
- game: mine
  species: ore troll
  text: |
    ## With a goblin within reach

    Smashes.
  habits:
  - {prefer: Smash, when: any(entity.distance < 2)}
  also:
  - {prefer: Club, when: any(entity.distance < 2)}
  beyond: false
  kind: heading
- game: mine
  species: adit troll
  text: |
    | Situation | Does | Never does |
    |---|---|---|
    | Swarmed | Stomps | Chases |
  habits:
  - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  - {avoid: Chase, when: count(entity.distance < 3) >= 3}
  also:
  - {avoid: Hunt, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: table
- game: mine
  species: pale troll
  text: |
    Daylight is agony to the pale troll.
  habits:
  - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: mica troll
  text: |
    ## Fears

    - Daylight
  habits:
  - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: hoard troll
  text: |
    The goblins return home once their sacks are full.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: copper troll
  text: |
    Miners never rest when it is near.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: boulder troll
  text: |
    It can smash an ore cart flat.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: mine
  species: sump troll
  text: |
    It is mere superstition that the troll fears daylight.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: mine
  species: grey delver
  text: |
    Years ago it chased a surveyor all the way to the river.
  habits: []
  also: []
  beyond: false
  kind: past
- game: mine
  species: nickel troll
  text: |
    ~~Stomps when surrounded.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: mine
  species: pyrite troll
  text: |
    Its club is a pit prop studded with nails.
  habits: []
  also: []
  beyond: false
  kind: homonym
- game: mine
  species: rubble troll
  text: |
    It throws rocks when swarmed.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: drift troll
  text: |
    Whenever the shift bell rings, it goes home.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: glutton troll
  text: |
    It always eats the goblins it kills.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: lime troll
  text: |
    Stalactites grow from its chin.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: silver troll
  text: |
    The oldest stand eleven feet at the shoulder.
  habits: []
  also: []
  beyond: false
  kind: description
