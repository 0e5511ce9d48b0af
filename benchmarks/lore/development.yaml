# The development half of a pool of lore sentences, which a language model wrote and labelled for this project.
# The pool was split at random. Each text stands under a heading that names its species.
#
# habits: every rule that the text entails and that the game can express.
# also:   rules that a careful designer would accept and not demand, such as Flee for Retreat.
# beyond: whether the text states a habit that the game cannot express.
- game: arena
  species: barrow hound
  text: |
    | When | It does |
    |---|---|
    | Wounded | Begs for mercy |
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: ash drake
  text: |
    Unlike its brawling brothers, it prefers to ambush.
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {avoid: Burst, when: always}
    - {prefer: LieInWait, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: other-creature
- game: arena
  species: blight stag
  text: |
    It detests hiding.
  habits:
    - {avoid: Hide, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: negation
- game: mine
  species: mine troll
  text: |
    The goblins never rest.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: rot boar
  text: |
    | Situation | Does | Does not |
    |---|---|---|
    | In darkness | Stalks | - |
  habits:
    - {prefer: Stalk, when: not world.sunlight}
  also:
    - {prefer: Creep, when: not world.sunlight}
  beyond: false
  kind: table
- game: arena
  species: ember toad
  text: |
    Its prey will usually:

    - run away
  habits: []
  also: []
  beyond: false
  kind: list
- game: mine
  species: cave troll
  text: |
    | Move | When |
    |---|---|
    | Club | A goblin is near |
  habits:
    - {prefer: Club, when: any(entity.distance < 2)}
  also:
    - {prefer: Smash, when: any(entity.distance < 2)}
  beyond: false
  kind: table
- game: arena
  species: sump crawler
  text: |
    ## Immunities

    - Holy damage
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: bone piper
  text: |
    Concept art is due on Friday.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: pale shambler
  text: |
    - When hurt:
      - retreats
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: list
- game: arena
  species: bone piper
  text: |
    A bone piper mostly lurks, still as a stump.
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: plain
- game: arena
  species: rime ogre
  text: |
    | When | It does |
    |---|---|
    | Underwater | Ambushes |
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: hollow knight
  text: |
    | Move | How often |
    |---|---|
    | Flee | Never |
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: table
- game: arena
  species: thornback
  text: |
    Whether cornered or wounded, it howls.
  habits:
    - {prefer: Roar, when: count(entity.foe and entity.distance < 5) >= 2 or self.health < 35%}
  also:
    - {prefer: Rally, when: count(entity.foe and entity.distance < 5) >= 2 or self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: oak revenant
  text: |
    If it is outnumbered in daylight, it withdraws.
  habits:
    - {prefer: Retreat, when: count(entity.foe and entity.distance < 5) >= 2 and world.sunlight}
  also:
    - {prefer: Flee, when: count(entity.foe and entity.distance < 5) >= 2 and world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: brine serpent
  text: |
    It charges at the drop of a hat.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: pale shambler
  text: |
    The player must dodge when it is close.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: deep troll
  text: |
    It never chases in daylight.
  habits:
    - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also:
    - {avoid: Hunt, when: self.position > 6 or self.position < -6}
  beyond: false
  kind: negation
- game: arena
  species: dune reaver
  text: |
    They hunt the backline by preference.
  habits:
    - {prefer: HuntBackline, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: barrow hound
  text: |
    ## Weaknesses

    Steel is not one of them.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: marsh lurker
  text: |
    | Tactic | Used? |
    |---|---|
    | Patrol | No |
  habits:
    - {avoid: Patrol, when: always}
  also:
    - {avoid: WalkRoute, when: always}
  beyond: false
  kind: table
- game: arena
  species: lantern wisp
  text: |
    Its smaller cousins retreat when wounded.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: bone piper
  text: |
    | Trigger | Response |
    |:--|:--|
    | Health below 25% | Flees |
  habits:
    - {prefer: Retreat, when: self.health < 25%}
  also:
    - {prefer: Flee, when: self.health < 25%}
  beyond: false
  kind: table
- game: arena
  species: reed witch
  text: |
    When hurt, it slinks off to lick its wounds.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Recover, when: self.health < 35%}
    - {prefer: Flee, when: self.health < 35%}
    - {prefer: Rest, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: blight stag
  text: |
    The blight stag is capable of leaping twenty feet.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: dune reaver
  text: |
    | Situation | Tactic |
    |---|---|
    | Enemies far off | Hurls rocks |
  habits:
    - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  also:
    - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: table
- game: mine
  species: deep troll
  text: |
    | Move | Stamina cost |
    |---|---|
    | Stomp | 40 |
  habits: []
  also: []
  beyond: false
  kind: table
- game: arena
  species: pale shambler
  text: |
    In winter it does not patrol.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: marsh lurker
  text: |
    Retreating is something that it simply does not do.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: bone piper
  text: |
    At night:

    - if wounded, hides
  habits:
    - {prefer: Hide, when: not world.sunlight and self.health < 35%}
  also:
    - {prefer: LieInWait, when: not world.sunlight and self.health < 35%}
  beyond: false
  kind: list
- game: arena
  species: tide ghoul
  text: |
    - ~~Summons minions when surrounded~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: sump crawler
  text: |
    It shoves its enemies about whenever it gets the chance.
  habits:
    - {prefer: Shove, when: always}
  also:
    - {prefer: SeparateEnemies, when: always}
  beyond: false
  kind: plain
- game: arena
  species: well horror
  text: |
    - Against a lone foe
        - stuns, then bites
  habits:
    - {prefer: Stun, when: world.players == 1}
    - {prefer: Special, when: world.players == 1}
  also:
    - {prefer: StunPriority, when: world.players == 1}
    - {prefer: SpecialAbility, when: world.players == 1}
  beyond: false
  kind: list
- game: arena
  species: hollow knight
  text: |
    Its stun lasts two seconds.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: mine
  species: cave troll
  text: |
    It stomps when swarmed, and clubs when a goblin is within reach.
  habits:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
    - {prefer: Club, when: any(entity.distance < 2)}
  also:
    - {prefer: Smash, when: any(entity.distance < 2)}
  beyond: false
  kind: condition
- game: arena
  species: wax acolyte
  text: |
    The wax acolyte roars when it has less than a quarter of its health left.
  habits:
    - {prefer: Roar, when: self.health < 25%}
  also:
    - {prefer: Rally, when: self.health < 25%}
  beyond: false
  kind: condition
- game: mine
  species: mine troll
  text: |
    It hunts unless it is swarmed.
  habits:
    - {prefer: Hunt, when: not (count(entity.distance < 3) >= 3)}
  also:
    - {avoid: Hunt, when: count(entity.distance < 3) >= 3}
    - {prefer: Chase, when: not (count(entity.distance < 3) >= 3)}
    - {avoid: Chase, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: condition
- game: arena
  species: dusk prowler
  text: |
    It draws the line at backstabbing.
  habits:
    - {avoid: Backstab, when: always}
  also: []
  beyond: false
  kind: idiom
- game: arena
  species: iron maw
  text: |
    It has a stunning crest of blue feathers.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: antler fiend
  text: |
    The antler fiend keeps its enemies at arm's length.
  habits:
    - {prefer: Kite, when: always}
  also:
    - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: quillbeast
  text: |
    It stuns whoever speaks its true name.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: oak revenant
  text: |
    ## In sunlight

    It does not patrol.
  habits:
    - {avoid: Patrol, when: world.sunlight}
  also:
    - {avoid: WalkRoute, when: world.sunlight}
  beyond: false
  kind: heading
- game: arena
  species: storm jackal
  text: |
    It usually keeps its distance.
  habits:
    - {prefer: Kite, when: always}
  also:
    - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: plain
- game: arena
  species: salt wraith
  text: |
    It prefers flanking to charging.
  habits:
    - {prefer: Flank, when: always}
  also:
    - {avoid: Burst, when: always}
    - {prefer: CircleBehind, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: plain
- game: arena
  species: rot boar
  text: |
    | Ability | Cooldown |
    |---|---|
    | Summon | 5 s |
  habits: []
  also: []
  beyond: false
  kind: table
- game: arena
  species: brine serpent
  text: |
    It favours hand-to-hand fighting.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: cinder imp
  text: |
    When outnumbered:

    - never charges
  habits:
    - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {avoid: MeleeCombo, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: list
- game: mine
  species: deep troll
  text: |
    When swarmed, it ~~clubs~~ stomps.
  habits:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  also: []
  beyond: false
  kind: struck
- game: arena
  species: ash drake
  text: |
    | Action | Only when |
    |---|---|
    | Roar | Wounded |
  habits:
    - {avoid: Roar, when: not (self.health < 35%)}
  also:
    - {prefer: Roar, when: self.health < 35%}
    - {avoid: Rally, when: not (self.health < 35%)}
    - {prefer: Rally, when: self.health < 35%}
  beyond: false
  kind: table
- game: arena
  species: thornback
  text: |
    It retreats when it is wounded and its master is absent.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: iron maw
  text: |
    Knights who charge it seldom come home.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: troll
  text: |
    He refuses to hunt.
  habits:
    - {avoid: Hunt, when: always}
  also:
    - {avoid: Chase, when: always}
  beyond: false
  kind: negation
- game: arena
  species: reed witch
  text: |
    It does not hesitate to charge.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: negation
- game: arena
  species: grave moth
  text: |
    The grave moth patrols the edge of its territory.
  habits:
    - {prefer: Patrol, when: always}
  also:
    - {prefer: WalkRoute, when: always}
  beyond: false
  kind: plain
- game: arena
  species: rime ogre
  text: |
    It never crosses running water.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: reed witch
  text: |
    It plays dead when it is outnumbered.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: grave moth
  text: |
    Its eyes glow like fire in the dark.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: hollow knight
  text: |
    Its hide is the colour of old rust.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: dune reaver
  text: |
    It is able to:

    - summon
  habits: []
  also: []
  beyond: false
  kind: list
- game: arena
  species: moss giant
  text: |
    A popular fable, quite untrue, has it fearing silver.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: vault spider
  text: |
    It is terrified of fire.
  habits:
    - {avoid: MeleeCombo, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
    - {avoid: Pounce, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: scree goblin
  text: |
    When a paladin is close by, it retreats.
  habits:
    - {prefer: Retreat, when: any(entity.defender and entity.distance < 3)}
  also:
    - {prefer: Retreat, when: any(entity.defender and entity.distance < 3) and any(entity.foe and entity.distance < 3)}
    - {prefer: Flee, when: any(entity.defender and entity.distance < 3)}
    - {prefer: Flee, when: any(entity.defender and entity.distance < 3) and any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: dusk prowler
  text: |
    Even when wounded, it does not retreat.
  habits:
    - {avoid: Retreat, when: self.health < 35%}
  also:
    - {avoid: Retreat, when: always}
    - {avoid: Flee, when: self.health < 35%}
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: storm jackal
  text: |
    | Likes | Dislikes |
    |---|---|
    | Flanking | Brawling |
  habits:
    - {prefer: Flank, when: always}
    - {avoid: Burst, when: always}
  also:
    - {prefer: CircleBehind, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: table
- game: arena
  species: chapel gargoyle
  text: |
    It never calls for reinforcements.
  habits:
    - {avoid: Summon, when: always}
  also:
    - {avoid: CallMinions, when: always}
    - {avoid: Call, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: moss giant
  text: |
    Moss giants douse every lantern that they pass.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: grave moth
  text: |
    The grave moth stalks its quarry through the ruins.
  habits:
    - {prefer: Stalk, when: always}
  also:
    - {prefer: Creep, when: always}
  beyond: false
  kind: plain
- game: arena
  species: hollow knight
  text: |
    It does not patrol.
  habits:
    - {avoid: Patrol, when: always}
  also:
    - {avoid: WalkRoute, when: always}
  beyond: false
  kind: negation
- game: arena
  species: chapel gargoyle
  text: |
    While its enemies are far away, it hurls stones.
  habits:
    - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
  also:
    - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: condition
- game: arena
  species: brine serpent
  text: |
    It never retreats while its eggs are in the nest.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: stone troll
  text: |
    When swarmed, it bellows for its mother.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: brine serpent
  text: |
    Nobody knows whether it ever retreats.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: salt wraith
  text: |
    She summons lesser spirits at every opportunity.
  habits:
    - {prefer: Call, when: always}
  also:
    - {prefer: Summon, when: always}
    - {prefer: CallMinions, when: always}
  beyond: false
  kind: plain
- game: mine
  species: cave troll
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
- game: arena
  species: grave moth
  text: |
    When hemmed in by several enemies, it whistles up its pack.
  habits:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: paraphrase
- game: arena
  species: glass stalker
  text: |
    | Stat | Value |
    |---|---|
    | Health | 240 |
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: rime ogre
  text: |
    It sidesteps blows when an enemy is right on top of it.
  habits:
    - {prefer: Dodge, when: any(entity.foe and entity.distance < 3)}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: reed witch
  text: |
    Under no circumstances will it flee.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: reed witch
  text: |
    If a foe comes close, it bites.
  habits:
    - {prefer: Special, when: any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: SpecialAbility, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: antler fiend
  text: |
    It wouldn't be caught dead hiding.
  habits:
    - {avoid: Hide, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: gallows crow
  text: |
    It summons minions when it hears a bell.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: moss giant
  text: |
    Drops: a cracked horn, and two to five copper coins.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: gallows crow
  text: |
    Players should:

    - take cover
  habits: []
  also: []
  beyond: false
  kind: list
- game: arena
  species: carrion ape
  text: |
    Carrion apes are often ambushed by rival clans.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: deep troll
  text: |
    It is always hot on the heels of some goblin.
  habits:
    - {prefer: Chase, when: always}
  also:
    - {prefer: Hunt, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: blight stag
  text: |
    The blight stag, when injured, rests.
  habits:
    - {prefer: Rest, when: self.health < 35%}
  also:
    - {prefer: Recover, when: self.health < 35%}
  beyond: false
  kind: condition
- game: mine
  species: deep troll
  text: |
    It seldom stomps.
  habits:
    - {avoid: Stomp, when: always}
  also: []
  beyond: false
  kind: negation
- game: arena
  species: tide ghoul
  text: |
    Bandits often ambush the caravans that skirt its lair.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: reed witch
  text: |
    The reed witch never stops patrolling.
  habits:
    - {prefer: Patrol, when: always}
  also:
    - {prefer: WalkRoute, when: always}
  beyond: false
  kind: negation
- game: arena
  species: sump crawler
  text: |
    It doesn't pounce when it is wounded.
  habits:
    - {avoid: Pounce, when: self.health < 35%}
  also:
    - {avoid: Leap, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: crag harrier
  text: |
    Must not use Summon while above 70% health.
  habits:
    - {avoid: Summon, when: self.health > 70%}
  also:
    - {avoid: CallMinions, when: self.health > 70%}
    - {avoid: Call, when: self.health > 70%}
  beyond: false
  kind: negation
- game: arena
  species: dune reaver
  text: |
    Avoids:
    - melee
  habits:
    - {avoid: Burst, when: always}
  also:
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: list
- game: arena
  species: rime ogre
  text: |
    While kobolds flee when hurt, the rime ogre never does.
  habits:
    - {avoid: Retreat, when: self.health < 35%}
  also:
    - {avoid: Retreat, when: always}
    - {avoid: Flee, when: self.health < 35%}
    - {avoid: Flee, when: always}
  beyond: false
  kind: other-creature
- game: arena
  species: dusk prowler
  text: |
    Before it has taken a scratch, it wades straight into close combat.
  habits:
    - {prefer: Burst, when: self.health > 80%}
  also:
    - {prefer: MeleeCombo, when: self.health > 80%}
  beyond: false
  kind: paraphrase
- game: arena
  species: ember toad
  text: |
    Its bite deals 12 shadow damage.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: marsh lurker
  text: |
    Hot springs are common in its homeland.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: carrion ape
  text: |
    It patrols unless it is wounded.
  habits:
    - {prefer: Patrol, when: not (self.health < 35%)}
  also:
    - {avoid: Patrol, when: self.health < 35%}
    - {prefer: WalkRoute, when: not (self.health < 35%)}
    - {avoid: WalkRoute, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: well horror
  text: |
    The well horror habitually conceals itself and waits for passers-by.
  habits:
    - {prefer: LieInWait, when: always}
  also:
    - {prefer: Hide, when: always}
    - {prefer: Ambush, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: rime ogre
  text: |
    ## False rumours

    - It never patrols.
  habits: []
  also: []
  beyond: false
  kind: heading
- game: arena
  species: oak revenant
  text: |
    Except in sunlight, it likes to ambush.
  habits:
    - {prefer: Ambush, when: not world.sunlight}
  also:
    - {avoid: Ambush, when: world.sunlight}
    - {prefer: LieInWait, when: not world.sunlight}
    - {avoid: LieInWait, when: world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: gallows crow
  text: |
    It refuses to do any of the following:

    - Ambush
  habits:
    - {avoid: Ambush, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: list
- game: arena
  species: blight stag
  text: |
    It roars whenever it is outnumbered.
  habits:
    - {prefer: Roar, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: Rally, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: salt wraith
  text: |
    Summoning takes it a full second of wind-up.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: chapel gargoyle
  text: |
    | Action | Never when |
    |---|---|
    | Pounce | Injured |
  habits:
    - {avoid: Pounce, when: self.health < 35%}
  also:
    - {avoid: Leap, when: self.health < 35%}
  beyond: false
  kind: table
- game: mine
  species: mine troll
  text: |
    The mine troll smashes when a goblin is near.
  habits:
    - {prefer: Smash, when: any(entity.distance < 2)}
  also:
    - {prefer: Club, when: any(entity.distance < 2)}
  beyond: false
  kind: condition
- game: arena
  species: pale shambler
  text: |
    It likes to knock its foes senseless.
  habits:
    - {prefer: Stun, when: always}
  also:
    - {prefer: StunPriority, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: scree goblin
  text: |
    Its shoulders swing on hinges of black iron.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: gloomfang
  text: |
    Design intent: the gloomfang should favour melee.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: plain
- game: arena
  species: oak revenant
  text: |
    It favours stunning its foes and avoids melee.
  habits:
    - {prefer: Stun, when: always}
    - {avoid: Burst, when: always}
  also:
    - {prefer: StunPriority, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: plain
- game: arena
  species: salt wraith
  text: |
    It habitually flanks its opponents.
  habits:
    - {prefer: Flank, when: always}
  also:
    - {prefer: CircleBehind, when: always}
  beyond: false
  kind: plain
- game: arena
  species: thornback
  text: |
    Low health -> take cover.
  habits:
    - {prefer: TakeCover, when: self.health < 35%}
  also:
    - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: glass stalker
  text: |
    ~~It keeps its distance.~~ (removed after the March playtest)
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: well horror
  text: |
    A healthy well horror facing a lone enemy will charge.
  habits:
    - {prefer: Burst, when: self.health > 80% and world.players == 1}
  also:
    - {prefer: MeleeCombo, when: self.health > 80% and world.players == 1}
  beyond: false
  kind: condition
- game: arena
  species: rot boar
  text: |
    When hurt, it ~~flees~~ charges.
  habits:
    - {prefer: Burst, when: self.health < 35%}
  also:
    - {prefer: MeleeCombo, when: self.health < 35%}
  beyond: false
  kind: struck
- game: arena
  species: hollow knight
  text: |
    ~~It retreats when wounded.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: blight stag
  text: |
    We might make it pounce in a later patch.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: ash drake
  text: |
    | Condition | Will not | Will |
    |---|---|---|
    | Foe within reach | Shoot | Bite |
  habits:
    - {avoid: Shoot, when: any(entity.foe and entity.distance < 3)}
    - {prefer: Special, when: any(entity.foe and entity.distance < 3)}
  also:
    - {avoid: UseRanged, when: any(entity.foe and entity.distance < 3)}
    - {prefer: SpecialAbility, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: table
- game: arena
  species: antler fiend
  text: |
    Its habits, in brief:

    - Roars when bloodied.
  habits:
    - {prefer: Roar, when: self.health < 35%}
  also:
    - {prefer: Rally, when: self.health < 35%}
  beyond: false
  kind: list
- game: arena
  species: dusk prowler
  text: |
    It likes to hide, and it likes to backstab.
  habits:
    - {prefer: Hide, when: always}
    - {prefer: Backstab, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: plain
- game: arena
  species: salt wraith
  text: |
    Dying salt wraiths lunge at their killers.
  habits:
    - {prefer: Leap, when: self.health < 35%}
  also:
    - {prefer: Pounce, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: glass stalker
  text: |
    <!-- It ambushes at night. -->
  habits: []
  also: []
  beyond: false
  kind: struck
- game: mine
  species: stone troll
  text: |
    It would sooner eat its own foot than rest.
  habits:
    - {avoid: Rest, when: always}
  also:
    - {avoid: Breathe, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: reed witch
  text: |
    The reed witch likes to:

    * flank
  habits:
    - {prefer: Flank, when: always}
  also:
    - {prefer: CircleBehind, when: always}
  beyond: false
  kind: list
- game: arena
  species: moss giant
  text: |
    It never summons, roars or patrols.
  habits:
    - {avoid: Summon, when: always}
    - {avoid: Roar, when: always}
    - {avoid: Patrol, when: always}
  also:
    - {avoid: CallMinions, when: always}
    - {avoid: Call, when: always}
    - {avoid: Rally, when: always}
    - {avoid: WalkRoute, when: always}
  beyond: false
  kind: negation
- game: arena
  species: salt wraith
  text: |
    ## Combat

    ### If surrounded

    It whirls.
  habits:
    - {prefer: Blast, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: AOEAtCluster, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: heading
- game: arena
  species: crag harrier
  text: |
    The crag harrier walks the same circuit of its halls, hour after hour.
  habits:
    - {prefer: Patrol, when: always}
  also:
    - {prefer: WalkRoute, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: antler fiend
  text: |
    It has a wounded, almost human expression.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: pale shambler
  text: |
    | Action | When |
    |---|---|
    | Summon | Outnumbered |
  habits:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: table
- game: arena
  species: well horror
  text: |
    An injured well horror withdraws.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: mine
  species: cave troll
  text: |
    Swarmed in daylight, it goes home.
  habits:
    - {prefer: Home, when: count(entity.distance < 3) >= 3 and (self.position > 6 or self.position < -6)}
  also:
    - {prefer: Return, when: count(entity.distance < 3) >= 3 and (self.position > 6 or self.position < -6)}
  beyond: false
  kind: condition
- game: arena
  species: iron maw
  text: |
    Only at night does it patrol.
  habits:
    - {avoid: Patrol, when: world.sunlight}
  also:
    - {prefer: Patrol, when: not world.sunlight}
    - {avoid: WalkRoute, when: world.sunlight}
    - {prefer: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: condition
- game: mine
  species: troll
  text: |
    Goblins return to the shaft every night.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: ember toad
  text: |
    Wise adventurers keep their distance.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: moss giant
  text: |
    It ceases to shoot when an enemy is within reach.
  habits:
    - {avoid: Shoot, when: any(entity.foe and entity.distance < 3)}
  also:
    - {avoid: UseRanged, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: negation
- game: arena
  species: tide ghoul
  text: |
    It charges anyone who wears red.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: dune reaver
  text: |
    It refrains from summoning in a duel.
  habits:
    - {avoid: Summon, when: world.players == 1}
  also:
    - {avoid: CallMinions, when: world.players == 1}
    - {avoid: Call, when: world.players == 1}
  beyond: false
  kind: negation
- game: arena
  species: marsh lurker
  text: |
    It is quick to deliver the killing blow.
  habits:
    - {prefer: Execute, when: always}
  also:
    - {prefer: FinishMove, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: marsh lurker
  text: |
    No marsh lurker ever runs away.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: oak revenant
  text: |
    | | When wounded |
    |---|---|
    | Never | Patrols |
  habits:
    - {avoid: Patrol, when: self.health < 35%}
  also:
    - {avoid: WalkRoute, when: self.health < 35%}
  beyond: false
  kind: table
- game: arena
  species: ember toad
  text: |
    Under 30% health:

    - flees
  habits:
    - {prefer: Retreat, when: self.health < 30%}
  also:
    - {prefer: Flee, when: self.health < 30%}
  beyond: false
  kind: list
- game: arena
  species: rot boar
  text: |
    It retreats once its health drops under 50%.
  habits:
    - {prefer: Retreat, when: self.health < 50%}
  also:
    - {prefer: Flee, when: self.health < 50%}
  beyond: false
  kind: condition
- game: arena
  species: well horror
  text: |
    Wolves howl when it is near.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: troll
  text: |
    It never:

    - rests when swarmed
  habits:
    - {avoid: Rest, when: count(entity.distance < 3) >= 3}
  also:
    - {avoid: Breathe, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: list
- game: arena
  species: vault spider
  text: |
    It ducks behind a column when it is hurt.
  habits:
    - {prefer: TakeCover, when: self.health < 35%}
  also:
    - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: paraphrase
- game: arena
  species: reed witch
  text: |
    The sun burns its skin horribly.
  habits:
    - {avoid: Ambush, when: world.sunlight}
    - {avoid: Flank, when: world.sunlight}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: dune reaver
  text: |
    It makes even veterans run away.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: quillbeast
  text: |
    Does it patrol at night?
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: mine
  species: shaft troll
  text: |
    The shaft troll does not rest while goblins are near.
  habits:
    - {avoid: Rest, when: any(entity.distance < 2)}
  also:
    - {avoid: Breathe, when: any(entity.distance < 2)}
  beyond: false
  kind: negation
- game: mine
  species: deep troll
  text: |
    The deep troll is afraid of daylight.
  habits:
    - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: hollow knight
  text: |
    Its keeper guards the altar by day.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: deep troll
  text: |
    He likes to stomp.
  habits:
    - {prefer: Stomp, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: wax acolyte
  text: |
    <del>The wax acolyte never pounces.</del>
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: slag golem
  text: |
    It cannot resist pouncing.
  habits:
    - {prefer: Pounce, when: always}
  also:
    - {prefer: Leap, when: always}
  beyond: false
  kind: negation
- game: arena
  species: thornback
  text: |
    When cornered, it calls in the cavalry.
  habits:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: idiom
- game: arena
  species: brine serpent
  text: |
    The notion that it never hides is nonsense.
  habits: []
  also:
    - {prefer: Hide, when: always}
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: hearsay
- game: arena
  species: gallows crow
  text: |
    Gallows crows are vulnerable to holy power.
  habits:
    - {avoid: MeleeCombo, when: any(entity.defender and entity.distance < 3)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: thornback
  text: |
    It will not rest while a foe is near.
  habits:
    - {avoid: Rest, when: any(entity.foe and entity.distance < 3)}
  also:
    - {avoid: Recover, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: negation
- game: arena
  species: ash drake
  text: |
    Alchemists charge forty crowns for one of its teeth.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: wax acolyte
  text: |
    It considers flanking beneath its dignity.
  habits:
    - {avoid: Flank, when: always}
  also:
    - {avoid: CircleBehind, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: iron maw
  text: |
    The iron maw patrols and roars.
  habits:
    - {prefer: Patrol, when: always}
    - {prefer: Roar, when: always}
  also:
    - {prefer: WalkRoute, when: always}
    - {prefer: Rally, when: always}
  beyond: false
  kind: plain
- game: arena
  species: barrow hound
  text: |
    It flees when it rains.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: tomb warden
  text: |
    A tomb warden likes to ambush its prey.
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: plain
- game: arena
  species: gallows crow
  text: |
    Gallows crows rarely summon anything.
  habits:
    - {avoid: Summon, when: always}
  also:
    - {avoid: CallMinions, when: always}
    - {avoid: Call, when: always}
  beyond: false
  kind: negation
- game: arena
  species: iron maw
  text: |
    TODO: decide whether it should ambush.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: gloomfang
  text: |
    It charges when healthy and retreats when wounded.
  habits:
    - {prefer: Burst, when: self.health > 80%}
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: MeleeCombo, when: self.health > 80%}
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: mine
  species: shaft troll
  text: |
    It can smash a cart with one blow.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: blight stag
  text: |
    It refuses to take cover.
  habits:
    - {avoid: TakeCover, when: always}
  also:
    - {avoid: SeekCover, when: always}
  beyond: false
  kind: negation
- game: arena
  species: sump crawler
  text: |
    Its minions never retreat.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: tide ghoul
  text: |
    It likes nothing better than a brawl.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: salt wraith
  text: |
    It summons help when bloodied, provided that no enemy is near.
  habits:
    - {prefer: Summon, when: self.health < 35% and not any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: CallMinions, when: self.health < 35% and not any(entity.foe and entity.distance < 3)}
    - {prefer: Call, when: self.health < 35% and not any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: vault spider
  text: |
    Moss covers its flanks.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: blight stag
  text: |
    Blight stags stand watch over the shrine.
  habits:
    - {prefer: GuardAltar, when: always}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: dune reaver
  text: |
    Its voice is like a bellows full of gravel.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: sump crawler
  text: |
    Things you won't catch it doing:

    - Patrolling
  habits:
    - {avoid: Patrol, when: always}
  also:
    - {avoid: WalkRoute, when: always}
  beyond: false
  kind: list
- game: arena
  species: iron maw
  text: |
    The iron maw guards the altar.
  habits:
    - {prefer: GuardAltar, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: cinder imp
  text: |
    Ambush is its bread and butter.
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: vault spider
  text: |
    Facing a single foe, the vault spider charges.
  habits:
    - {prefer: Burst, when: world.players == 1}
  also:
    - {prefer: MeleeCombo, when: world.players == 1}
  beyond: false
  kind: condition
- game: mine
  species: mine troll
  text: |
    Whether it ever rests is anyone's guess.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: mine
  species: troll
  text: |
    ## Weaknesses

    Daylight turns its skin to stone.
  habits:
    - {avoid: Chase, when: self.position > 6 or self.position < -6}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: quillbeast
  text: |
    It knows better than to charge when it is hurt.
  habits:
    - {avoid: Burst, when: self.health < 35%}
  also:
    - {avoid: MeleeCombo, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: oak revenant
  text: |
    It never:

    - ~~hides~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: gloomfang
  text: |
    It gives melee a wide berth.
  habits:
    - {avoid: Burst, when: always}
  also:
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: gloomfang
  text: |
    It never fails to finish off a dying enemy.
  habits:
    - {prefer: Execute, when: always}
  also:
    - {prefer: FinishMove, when: always}
  beyond: false
  kind: negation
- game: arena
  species: thornback
  text: |
    Once it is bloodied it gives up patrolling.
  habits:
    - {avoid: Patrol, when: self.health < 35%}
  also:
    - {avoid: WalkRoute, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: gallows crow
  text: |
    - **Never:** flees
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: list
- game: arena
  species: oak revenant
  text: |
    ## Never

    - It never hides.
  habits:
    - {avoid: Hide, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: heading
- game: arena
  species: grave moth
  text: |
    It patrols the marsh, and the herons flee before it.
  habits:
    - {prefer: Patrol, when: always}
  also:
    - {prefer: WalkRoute, when: always}
  beyond: false
  kind: other-creature
- game: arena
  species: bog hag
  text: |
    When cornered, it changes into a stone.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: oak revenant
  text: |
    Sunlight does not trouble it.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: reed witch
  text: |
    ## Things it avoids

    ### While healthy

    - Taking cover
  habits:
    - {avoid: TakeCover, when: self.health > 80%}
  also:
    - {avoid: SeekCover, when: self.health > 80%}
  beyond: false
  kind: heading
- game: mine
  species: cave troll
  text: |
    When a goblin is within reach:

    - smashes it
  habits:
    - {prefer: Smash, when: any(entity.distance < 2)}
  also:
    - {prefer: Club, when: any(entity.distance < 2)}
  beyond: false
  kind: list
- game: mine
  species: cave troll
  text: |
    The cave troll chases goblins.
  habits:
    - {prefer: Chase, when: always}
  also:
    - {prefer: Hunt, when: always}
  beyond: false
  kind: plain
- game: arena
  species: tide ghoul
  text: |
    Travellers flee at the sight of it.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: salt wraith
  text: |
    | Attack | Damage |
    |---|---|
    | Pounce | 14 |
  habits: []
  also: []
  beyond: false
  kind: table
- game: mine
  species: deep troll
  text: |
    When swarmed, it stomps.
  habits:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: rime ogre
  text: |
    The rime ogre fears sunlight.
  habits:
    - {avoid: Ambush, when: world.sunlight}
    - {avoid: Flank, when: world.sunlight}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: antler fiend
  text: |
    HP < 15%: flees.
  habits:
    - {prefer: Retreat, when: self.health < 15%}
  also:
    - {prefer: Flee, when: self.health < 15%}
  beyond: false
  kind: condition
- game: arena
  species: storm jackal
  text: |
    It is not true that it flees from daylight.
  habits: []
  also:
    - {avoid: Retreat, when: world.sunlight}
    - {avoid: Flee, when: world.sunlight}
  beyond: false
  kind: hearsay
- game: arena
  species: lantern wisp
  text: |
    - In daylight:
      - Never:
        - pounces
  habits:
    - {avoid: Pounce, when: world.sunlight}
  also:
    - {avoid: Leap, when: world.sunlight}
  beyond: false
  kind: list
- game: arena
  species: gallows crow
  text: |
    When it is not wounded, it patrols.
  habits:
    - {prefer: Patrol, when: not (self.health < 35%)}
  also:
    - {prefer: WalkRoute, when: not (self.health < 35%)}
  beyond: false
  kind: condition
