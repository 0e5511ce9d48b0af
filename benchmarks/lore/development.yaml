# Lore sentences that a language model wrote and labelled for this project. The reader was developed on these.
# Each text stands under a heading that names its species.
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
- game: arena
  species: grave moth
  text: |
    It is not shy about summoning help when it is hurt.
  habits:
    - {prefer: Summon, when: self.health < 35%}
  also:
    - {prefer: CallMinions, when: self.health < 35%}
    - {prefer: Call, when: self.health < 35%}
  beyond: false
  kind: negation
- game: mine
  species: troll
  text: |
    It never stomps unless it is surrounded.
  habits:
    - {avoid: Stomp, when: not (count(entity.distance < 3) >= 3)}
  also:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: condition
- game: arena
  species: chapel gargoyle
  text: |
    Pouncing is second nature to it.
  habits:
    - {prefer: Pounce, when: always}
  also:
    - {prefer: Leap, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: scree goblin
  text: |
    Once the altar is threatened, it guards the altar.
  habits:
    - {prefer: GuardAltar, when: world.objective > 50%}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: blight stag
  text: |
    | Move | How often |
    |---|---|
    | Ambush | Usually |
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: table
- game: arena
  species: marsh lurker
  text: |
    | | By day | At night |
    |---|---|---|
    | Behaviour | Hides | Patrols |
  habits:
    - {prefer: Hide, when: world.sunlight}
    - {prefer: Patrol, when: not world.sunlight}
  also:
    - {prefer: LieInWait, when: world.sunlight}
    - {prefer: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: table
- game: arena
  species: well horror
  text: |
    By day it hides; by night it patrols.
  habits:
    - {prefer: Hide, when: world.sunlight}
    - {prefer: Patrol, when: not world.sunlight}
  also:
    - {prefer: LieInWait, when: world.sunlight}
    - {prefer: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: condition
- game: mine
  species: shaft troll
  text: |
    It guards its gold.
  habits:
    - {prefer: Guard, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: moss giant
  text: |
    Silver is its great weakness.
  habits:
    - {avoid: MeleeCombo, when: any(entity.rusher and entity.distance < 3)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: ember toad
  text: |
    The last thing it would do is summon help.
  habits:
    - {avoid: Summon, when: always}
  also:
    - {avoid: CallMinions, when: always}
    - {avoid: Call, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: bog hag
  text: |
    It makes itself scarce when the sun is up.
  habits:
    - {prefer: Retreat, when: world.sunlight}
  also:
    - {prefer: Hide, when: world.sunlight}
    - {prefer: Flee, when: world.sunlight}
    - {prefer: LieInWait, when: world.sunlight}
  beyond: false
  kind: idiom
- game: mine
  species: troll
  text: |
    It stomps when it has a toothache.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: bog hag
  text: |
    Necromancers summon bog hags to do their bidding.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: slag golem
  text: |
    ## Don'ts

    - Don't flee.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: heading
- game: arena
  species: gloomfang
  text: |
    It takes cover when it is hurt or when the sun is up.
  habits:
    - {prefer: TakeCover, when: self.health < 35% or world.sunlight}
  also:
    - {prefer: SeekCover, when: self.health < 35% or world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: lantern wisp
  text: |
    It charges if it is insulted.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: mine troll
  text: |
    A surrounded mine troll guards its hoard.
  habits:
    - {prefer: Guard, when: count(entity.distance < 3) >= 3}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: dune reaver
  text: |
    The dune reaver flees only when it is near death.
  habits:
    - {avoid: Retreat, when: not (self.health < 35%)}
  also:
    - {prefer: Retreat, when: self.health < 35%}
    - {avoid: Flee, when: not (self.health < 35%)}
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: gallows crow
  text: |
    The gallows crow never retreats.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: gallows crow
  text: |
    It prefers to fight with missiles.
  habits:
    - {prefer: UseRanged, when: always}
  also:
    - {prefer: Kite, when: always}
    - {prefer: Shoot, when: always}
    - {prefer: MaintainDistance, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: ember toad
  text: |
    Ember toads prefer to shoot.
  habits:
    - {prefer: Shoot, when: always}
  also:
    - {prefer: UseRanged, when: always}
  beyond: false
  kind: plain
- game: arena
  species: sump crawler
  text: |
    ## Favourite tactics

    - Flanking
  habits:
    - {prefer: Flank, when: always}
  also:
    - {prefer: CircleBehind, when: always}
  beyond: false
  kind: heading
- game: mine
  species: cave troll
  text: |
    ## In daylight

    - Does not hunt
  habits:
    - {avoid: Hunt, when: self.position > 6 or self.position < -6}
  also:
    - {avoid: Chase, when: self.position > 6 or self.position < -6}
  beyond: false
  kind: heading
- game: arena
  species: brine serpent
  text: |
    It tends to dodge.
  habits:
    - {prefer: Dodge, when: always}
  also: []
  beyond: false
  kind: plain
- game: mine
  species: cave troll
  text: |
    Miners used to hunt cave trolls for their hides.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: mine
  species: mine troll
  text: |
    With no goblin near, it takes a breather.
  habits:
    - {prefer: Breathe, when: not any(entity.distance < 2)}
  also:
    - {prefer: Rest, when: not any(entity.distance < 2)}
  beyond: false
  kind: idiom
- game: arena
  species: lantern wisp
  text: |
    At night, if a foe is within reach, it pounces.
  habits:
    - {prefer: Pounce, when: not world.sunlight and any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: Leap, when: not world.sunlight and any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: mine
  species: cave troll
  text: |
    If it finds itself in daylight, it returns to the gold.
  habits:
    - {prefer: Return, when: self.position > 6 or self.position < -6}
  also:
    - {prefer: Home, when: self.position > 6 or self.position < -6}
  beyond: false
  kind: condition
- game: arena
  species: vault spider
  text: |
    It mimics the voices of its victims' families.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: brine serpent
  text: |
    It summons minions when it is surrounded.
  habits:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: bog hag
  text: |
    Silver holds no terror for the bog hag.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: well horror
  text: |
    Instead of fleeing when it is cornered, it bites.
  habits:
    - {prefer: Special, when: count(entity.foe and entity.distance < 5) >= 2}
    - {avoid: Retreat, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: SpecialAbility, when: count(entity.foe and entity.distance < 5) >= 2}
    - {avoid: Flee, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: negation
- game: arena
  species: gloomfang
  text: |
    It has no time for patrols.
  habits:
    - {avoid: Patrol, when: always}
  also:
    - {avoid: WalkRoute, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: hollow knight
  text: |
    The hollow knight is fond of spitting acid at its foes.
  habits:
    - {prefer: Shoot, when: always}
  also:
    - {prefer: UseRanged, when: always}
  beyond: false
  kind: plain
- game: arena
  species: reed witch
  text: |
    ## Advice for hunters

    - Retreat when wounded.
  habits: []
  also: []
  beyond: false
  kind: heading
- game: arena
  species: bog hag
  text: |
    In sunlight it never patrols.
  habits:
    - {avoid: Patrol, when: world.sunlight}
  also:
    - {avoid: WalkRoute, when: world.sunlight}
  beyond: false
  kind: negation
- game: arena
  species: reed witch
  text: |
    She disdains ambushes.
  habits:
    - {avoid: Ambush, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: negation
- game: arena
  species: marsh lurker
  text: |
    In the first prototype it charged when wounded.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: dune reaver
  text: |
    It cannot abide priests, and shrinks from them.
  habits:
    - {avoid: MeleeCombo, when: any(entity.defender and entity.distance < 3)}
  also:
    - {prefer: Retreat, when: any(entity.defender and entity.distance < 3)}
    - {prefer: Kite, when: any(entity.defender and entity.distance < 3)}
  beyond: false
  kind: weakness
- game: mine
  species: mine troll
  text: |
    It bashes goblins with its cudgel when they come close.
  habits:
    - {prefer: Club, when: any(entity.distance < 2)}
  also:
    - {prefer: Smash, when: any(entity.distance < 2)}
  beyond: false
  kind: paraphrase
- game: arena
  species: chapel gargoyle
  text: |
    Common misconceptions:

    - It flees when wounded.
  habits: []
  also: []
  beyond: false
  kind: list
- game: arena
  species: bone piper
  text: |
    The species takes its name from a river in the far south.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: rime ogre
  text: |
    ## During a thunderstorm

    It hides.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: stone troll
  text: |
    | When | Does | Never does |
    |---|---|---|
    | Swarmed | Stomps | Rests |
  habits:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
    - {avoid: Rest, when: count(entity.distance < 3) >= 3}
  also:
    - {avoid: Breathe, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: table
- game: arena
  species: marsh lurker
  text: |
    | Move | Sound file |
    |---|---|
    | Roar | roar_02.wav |
  habits: []
  also: []
  beyond: false
  kind: table
- game: arena
  species: carrion ape
  text: |
    The carrion ape is not one to run away.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: moss giant
  text: |
    It takes cover if it smells garlic.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: cave troll
  text: |
    It never tires of smashing.
  habits:
    - {prefer: Smash, when: always}
  also:
    - {prefer: Club, when: always}
  beyond: false
  kind: negation
- game: arena
  species: sump crawler
  text: |
    After sundown it creeps along behind its victims.
  habits:
    - {prefer: Stalk, when: not world.sunlight}
  also:
    - {prefer: Creep, when: not world.sunlight}
  beyond: false
  kind: paraphrase
- game: mine
  species: shaft troll
  text: |
    It has poor eyesight and enormous ears.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: pale shambler
  text: |
    He is loath to enter melee.
  habits:
    - {avoid: Burst, when: always}
  also:
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: negation
- game: arena
  species: grave moth
  text: |
    It steers clear of brawls when it is injured.
  habits:
    - {avoid: Burst, when: self.health < 35%}
  also:
    - {avoid: MeleeCombo, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: quillbeast
  text: |
    The villagers who live near it are afraid of fire.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: gloomfang
  text: |
    It ~~never~~ patrols.
  habits:
    - {prefer: Patrol, when: always}
  also:
    - {prefer: WalkRoute, when: always}
  beyond: false
  kind: struck
- game: arena
  species: dusk prowler
  text: |
    It always tries to bargain before a fight.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: brine serpent
  text: |
    It takes cover whenever an archer has it in sight.
  habits:
    - {prefer: TakeCover, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also:
    - {prefer: SeekCover, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  beyond: false
  kind: condition
- game: arena
  species: scree goblin
  text: |
    Scree goblins live for about two hundred years.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: gallows crow
  text: |
    ## Cut content

    - Pounces when a foe is near
  habits: []
  also: []
  beyond: false
  kind: heading
- game: arena
  species: antler fiend
  text: |
    It has no stomach for melee.
  habits:
    - {avoid: Burst, when: always}
  also:
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: moss giant
  text: |
    A moss giant that is badly hurt will take cover.
  habits:
    - {prefer: TakeCover, when: self.health < 35%}
  also:
    - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: rot boar
  text: |
    Below 20% health, it summons reinforcements.
  habits:
    - {prefer: Summon, when: self.health < 20%}
  also:
    - {prefer: CallMinions, when: self.health < 20%}
    - {prefer: Call, when: self.health < 20%}
  beyond: false
  kind: condition
- game: arena
  species: dune reaver
  text: |
    It pauses to regain its strength when badly hurt.
  habits:
    - {prefer: Recover, when: self.health < 35%}
  also:
    - {prefer: Rest, when: self.health < 35%}
  beyond: false
  kind: paraphrase
- game: mine
  species: deep troll
  text: |
    It never chases goblins that are singing.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: gallows crow
  text: |
    It has the power to paralyse with a touch.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: thornback
  text: |
    It shoves when pressed.
  habits:
    - {prefer: Shove, when: any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: SeparateEnemies, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: quillbeast
  text: |
    | Situation | Behaviour |
    |---|---|
    | Altar is threatened | Never retreats |
  habits:
    - {avoid: Retreat, when: world.objective > 50%}
  also:
    - {avoid: Flee, when: world.objective > 50%}
  beyond: false
  kind: table
- game: arena
  species: hollow knight
  text: |
    It is a distant relative of the cave bear.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: salt wraith
  text: |
    It likes to get round to the side of its foes and hit them from there.
  habits:
    - {prefer: Flank, when: always}
  also:
    - {prefer: CircleBehind, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: rot boar
  text: |
    It is resistant to flame.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: mine troll
  text: |
    ## Things it will not do

    - Stomp
  habits:
    - {avoid: Stomp, when: always}
  also: []
  beyond: false
  kind: heading
- game: arena
  species: quillbeast
  text: |
    It never pounces except in darkness.
  habits:
    - {avoid: Pounce, when: world.sunlight}
  also:
    - {prefer: Pounce, when: not world.sunlight}
    - {avoid: Leap, when: world.sunlight}
    - {prefer: Leap, when: not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: brine serpent
  text: |
    Loves to pounce.
  habits:
    - {prefer: Pounce, when: always}
  also:
    - {prefer: Leap, when: always}
  beyond: false
  kind: plain
- game: arena
  species: iron maw
  text: |
    The iron maw often charges but never retreats.
  habits:
    - {prefer: Burst, when: always}
    - {avoid: Retreat, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
    - {avoid: Flee, when: always}
  beyond: false
  kind: plain
- game: arena
  species: iron maw
  text: |
    The iron maw makes a habit of taking cover behind the pillars.
  habits:
    - {prefer: TakeCover, when: always}
  also:
    - {prefer: SeekCover, when: always}
  beyond: false
  kind: plain
- game: arena
  species: marsh lurker
  text: |
    Marsh lurkers charge only while they are at full strength.
  habits:
    - {avoid: Burst, when: not (self.health > 80%)}
  also:
    - {prefer: Burst, when: self.health > 80%}
    - {avoid: MeleeCombo, when: not (self.health > 80%)}
    - {prefer: MeleeCombo, when: self.health > 80%}
  beyond: false
  kind: condition
- game: mine
  species: cave troll
  text: |
    When mobbed from all sides, it slams its foot down.
  habits:
    - {prefer: Stomp, when: count(entity.distance < 3) >= 3}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: blight stag
  text: |
    Should a warrior step up to it, the blight stag parries.
  habits:
    - {prefer: Parry, when: any(entity.rusher and entity.distance < 3)}
  also: []
  beyond: false
  kind: condition
- game: arena
  species: thornback
  text: |
    ## Appearance

    - Silver scales
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: bog hag
  text: |
    At night it patrols.
  habits:
    - {prefer: Patrol, when: not world.sunlight}
  also:
    - {prefer: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: vault spider
  text: |
    It won't ambush, not ever.
  habits:
    - {avoid: Ambush, when: always}
  also:
    - {avoid: LieInWait, when: always}
  beyond: false
  kind: negation
- game: arena
  species: antler fiend
  text: |
    Hell will freeze over before an antler fiend takes cover.
  habits:
    - {avoid: TakeCover, when: always}
  also:
    - {avoid: SeekCover, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: iron maw
  text: |
    It is easily stunned.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: hollow knight
  text: |
    Cowardly by nature, the hollow knight flees readily.
  habits:
    - {prefer: Retreat, when: always}
  also:
    - {prefer: Flee, when: always}
  beyond: false
  kind: plain
- game: arena
  species: tomb warden
  text: |
    When it is both wounded and surrounded, it flees.
  habits:
    - {prefer: Retreat, when: self.health < 35% and count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: Flee, when: self.health < 35% and count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: iron maw
  text: |
    **When an enemy is close**

    - Parries
  habits:
    - {prefer: Parry, when: any(entity.foe and entity.distance < 3)}
  also: []
  beyond: false
  kind: heading
- game: arena
  species: crag harrier
  text: |
    When wounded, the crag harrier retreats.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: carrion ape
  text: |
    | Situation | What the player should do |
    |---|---|
    | Wounded | Retreat |
  habits: []
  also: []
  beyond: false
  kind: table
- game: arena
  species: sump crawler
  text: |
    ## At night

    | If | Then |
    |---|---|
    | Lone foe | Pounces |
  habits:
    - {prefer: Pounce, when: not world.sunlight and world.players == 1}
  also:
    - {prefer: Leap, when: not world.sunlight and world.players == 1}
  beyond: false
  kind: table
- game: mine
  species: mine troll
  text: |
    The mine has been its home for ninety years.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: lantern wisp
  text: |
    The town watch patrols the road at night because of it.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: marsh lurker
  text: |
    The marsh lurker is too stupid to flank.
  habits:
    - {avoid: Flank, when: always}
  also:
    - {avoid: CircleBehind, when: always}
  beyond: false
  kind: negation
- game: arena
  species: rime ogre
  text: |
    Ideas we rejected:

    - Summons minions at night
  habits: []
  also: []
  beyond: false
  kind: list
- game: arena
  species: pale shambler
  text: |
    It knows how to throw a spear.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: well horror
  text: |
    Well horrors skirmish and hurl javelins.
  habits:
    - {prefer: Kite, when: always}
    - {prefer: Shoot, when: always}
  also:
    - {prefer: MaintainDistance, when: always}
    - {prefer: UseRanged, when: always}
  beyond: false
  kind: plain
- game: arena
  species: rot boar
  text: |
    | State | Prefers | Avoids |
    |---|---|---|
    | Healthy | Melee | Retreat |
  habits:
    - {prefer: Burst, when: self.health > 80%}
    - {avoid: Retreat, when: self.health > 80%}
  also:
    - {prefer: MeleeCombo, when: self.health > 80%}
    - {avoid: Flee, when: self.health > 80%}
  beyond: false
  kind: table
- game: arena
  species: gallows crow
  text: |
    ## What it never does

    - Retreat
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: heading
- game: arena
  species: salt wraith
  text: |
    With no enemy near, it rests.
  habits:
    - {prefer: Rest, when: not any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: Recover, when: not any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: condition
- game: arena
  species: tide ghoul
  text: |
    The first of them was raised from a plague pit.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: tide ghoul
  text: |
    It would rather be hacked to pieces than retreat.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: crag harrier
  text: |
    ## Behaviour

    It keeps away from its enemies when it is injured.
  habits:
    - {prefer: Kite, when: self.health < 35%}
  also:
    - {prefer: MaintainDistance, when: self.health < 35%}
  beyond: false
  kind: heading
- game: arena
  species: antler fiend
  text: |
    The locals call it Old Grin.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: ash drake
  text: |
    Seldom does it dodge.
  habits:
    - {avoid: Dodge, when: always}
  also: []
  beyond: false
  kind: negation
- game: arena
  species: ash drake
  text: |
    Children hide from the ash drake after dark.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: gloomfang
  text: |
    It keeps its distance until it is wounded.
  habits:
    - {prefer: Kite, when: not (self.health < 35%)}
  also:
    - {avoid: Kite, when: self.health < 35%}
    - {prefer: MaintainDistance, when: not (self.health < 35%)}
    - {avoid: MaintainDistance, when: self.health < 35%}
  beyond: false
  kind: condition
- game: arena
  species: antler fiend
  text: |
    Last winter it ambushed a tax collector on the north road.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: iron maw
  text: |
    When surrounded, it roars and summons its brood.
  habits:
    - {prefer: Roar, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: Rally, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: ember toad
  text: |
    It can summon up to three minions.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: chapel gargoyle
  text: |
    ## When wounded

    It summons its kin.
  habits:
    - {prefer: Summon, when: self.health < 35%}
  also:
    - {prefer: CallMinions, when: self.health < 35%}
    - {prefer: Call, when: self.health < 35%}
  beyond: false
  kind: heading
- game: arena
  species: moss giant
  text: |
    In a duel it circles behind its opponent.
  habits:
    - {prefer: CircleBehind, when: world.players == 1}
  also:
    - {prefer: Flank, when: world.players == 1}
  beyond: false
  kind: condition
- game: arena
  species: bone piper
  text: |
    Old wives claim that it summons the dead, but they are wrong.
  habits: []
  also:
    - {avoid: Summon, when: always}
    - {avoid: CallMinions, when: always}
    - {avoid: Call, when: always}
  beyond: false
  kind: hearsay
- game: arena
  species: moss giant
  text: |
    Moss giants charge at the first sight of an enemy.
  habits:
    - {prefer: Burst, when: always}
  also:
    - {prefer: MeleeCombo, when: always}
  beyond: false
  kind: plain
- game: arena
  species: hollow knight
  text: |
    Its favourite trick is to stun whoever is hitting hardest.
  habits:
    - {prefer: StunPriority, when: always}
  also:
    - {prefer: Stun, when: always}
  beyond: false
  kind: plain
- game: arena
  species: blight stag
  text: |
    The blight stag hardly ever roars.
  habits:
    - {avoid: Roar, when: always}
  also:
    - {avoid: Rally, when: always}
  beyond: false
  kind: negation
- game: arena
  species: scree goblin
  text: |
    It neither hides nor flees.
  habits:
    - {avoid: Hide, when: always}
    - {avoid: Retreat, when: always}
  also:
    - {avoid: LieInWait, when: always}
    - {avoid: Flee, when: always}
  beyond: false
  kind: negation
- game: arena
  species: rime ogre
  text: |
    The rime ogre steals shiny things from its victims.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: vault spider
  text: |
    It climbs the walls when a foe is near.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: cave troll
  text: |
    ~~It rests in daylight.~~
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: crag harrier
  text: |
    Above 60% health it favours melee.
  habits:
    - {prefer: Burst, when: self.health > 60%}
  also:
    - {prefer: MeleeCombo, when: self.health > 60%}
  beyond: false
  kind: condition
- game: arena
  species: tomb warden
  text: |
    This creature parries constantly.
  habits:
    - {prefer: Parry, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: barrow hound
  text: |
    The rest of its body is bone and wire.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: pale shambler
  text: |
    A pale shambler stands nine feet tall and smells of wet ash.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: well horror
  text: |
    It will never:

    - take cover
  habits:
    - {avoid: TakeCover, when: always}
  also:
    - {avoid: SeekCover, when: always}
  beyond: false
  kind: list
- game: arena
  species: vault spider
  text: |
    **Weak to:** fire
  habits:
    - {avoid: MeleeCombo, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
    - {avoid: Pounce, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: troll
  text: |
    It is far too lazy to chase anything.
  habits:
    - {avoid: Chase, when: always}
  also:
    - {avoid: Hunt, when: always}
  beyond: false
  kind: negation
- game: arena
  species: pale shambler
  text: |
    ## Myths

    It retreats at dawn.
  habits: []
  also: []
  beyond: false
  kind: heading
- game: arena
  species: cinder imp
  text: |
    It shoots when its foes are distant, and parries when they are close.
  habits:
    - {prefer: Shoot, when: not any(entity.foe and entity.distance < 6)}
    - {prefer: Parry, when: any(entity.foe and entity.distance < 3)}
  also:
    - {prefer: UseRanged, when: not any(entity.foe and entity.distance < 6)}
  beyond: false
  kind: condition
- game: mine
  species: troll
  text: |
    It likes to run after thieves.
  habits:
    - {prefer: Chase, when: always}
  also:
    - {prefer: Hunt, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: quillbeast
  text: |
    You will never see a quillbeast parry.
  habits:
    - {avoid: Parry, when: always}
  also: []
  beyond: false
  kind: negation
- game: arena
  species: ember toad
  text: |
    ## Tactics

    The ember toad lies in wait.
  habits:
    - {prefer: LieInWait, when: always}
  also:
    - {prefer: Hide, when: always}
    - {prefer: Ambush, when: always}
  beyond: false
  kind: heading
- game: arena
  species: ash drake
  text: |
    ## Below 40% health

    - Roars
  habits:
    - {prefer: Roar, when: self.health < 40%}
  also:
    - {prefer: Rally, when: self.health < 40%}
  beyond: false
  kind: heading
- game: arena
  species: quillbeast
  text: |
    Retreat is not in its vocabulary.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: glass stalker
  text: |
    When gravely mauled, it breaks off the fight and bolts.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: paraphrase
- game: arena
  species: oak revenant
  text: |
    Outnumbered, the oak revenant takes to its heels.
  habits:
    - {prefer: Retreat, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: Flee, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: idiom
- game: arena
  species: crag harrier
  text: |
    It works to split the party apart.
  habits:
    - {prefer: SeparateEnemies, when: always}
  also:
    - {prefer: Shove, when: always}
  beyond: false
  kind: paraphrase
- game: mine
  species: cave troll
  text: |
    The cave troll keeps watch over the treasure.
  habits:
    - {prefer: Guard, when: always}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: thornback
  text: |
    Its lair is a mountain retreat, abandoned by monks.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: gloomfang
  text: |
    Under cover of darkness it stalks its prey.
  habits:
    - {prefer: Stalk, when: not world.sunlight}
  also:
    - {prefer: Creep, when: not world.sunlight}
  beyond: false
  kind: condition
- game: arena
  species: carrion ape
  text: |
    It is afraid of both silver and flame.
  habits:
    - {avoid: MeleeCombo, when: any(entity.rusher and entity.distance < 3)}
    - {avoid: MeleeCombo, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
    - {avoid: Pounce, when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: cinder imp
  text: |
    It likes to turn blows aside with its claws.
  habits:
    - {prefer: Parry, when: always}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: tide ghoul
  text: |
    | Creature | When hurt |
    |---|---|
    | Common sewer rat | Flees |
  habits: []
  also: []
  beyond: false
  kind: table
- game: mine
  species: troll
  text: |
    Lichen grows on the east side of its nose.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: vault spider
  text: |
    | When | It does |
    |---|---|
    | Outnumbered | ~~Roars~~ |
  habits: []
  also: []
  beyond: false
  kind: struck
- game: arena
  species: slag golem
  text: |
    Scholars disagree about whether it guards the altar.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: carrion ape
  text: |
    It laughs at fire.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: mine troll
  text: |
    Daylight does it no harm at all.
  habits: []
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: bone piper
  text: |
    Animations still to be made:

    - Pounce
  habits: []
  also: []
  beyond: false
  kind: list
- game: arena
  species: rot boar
  text: |
    It avoids flanking.
  habits:
    - {avoid: Flank, when: always}
  also:
    - {avoid: CircleBehind, when: always}
  beyond: false
  kind: negation
- game: arena
  species: lantern wisp
  text: |
    He is forever bellowing at intruders.
  habits:
    - {prefer: Roar, when: always}
  also:
    - {prefer: Rally, when: always}
  beyond: false
  kind: plain
- game: arena
  species: rot boar
  text: |
    ## Weaknesses

    - Daylight
  habits:
    - {avoid: Ambush, when: world.sunlight}
    - {avoid: Flank, when: world.sunlight}
  also: []
  beyond: false
  kind: weakness
- game: arena
  species: grave moth
  text: |
    AI note: backstabs as often as it can.
  habits:
    - {prefer: Backstab, when: always}
  also: []
  beyond: false
  kind: plain
- game: arena
  species: gallows crow
  text: |
    It is reluctant to charge when outnumbered.
  habits:
    - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {avoid: MeleeCombo, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: negation
- game: arena
  species: thornback
  text: |
    It goes for the frail ones at the rear of the party.
  habits:
    - {prefer: HuntBackline, when: always}
  also: []
  beyond: false
  kind: paraphrase
- game: arena
  species: carrion ape
  text: |
    It never misses a chance to backstab.
  habits:
    - {prefer: Backstab, when: always}
  also: []
  beyond: false
  kind: negation
- game: arena
  species: crag harrier
  text: |
    Green shoots sprout from the cracks in its back.
  habits: []
  also: []
  beyond: false
  kind: description
- game: arena
  species: salt wraith
  text: |
    At night it flies in circles above the rooftops.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: dusk prowler
  text: |
    Preferred tactics:
    - Ambush
  habits:
    - {prefer: Ambush, when: always}
  also:
    - {prefer: LieInWait, when: always}
  beyond: false
  kind: list
- game: arena
  species: dusk prowler
  text: |
    "Flee, you fools!" were the captain's last words.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: brine serpent
  text: |
    Do not let it:

    - summon while healthy
  habits:
    - {avoid: Summon, when: self.health > 80%}
  also:
    - {avoid: CallMinions, when: self.health > 80%}
    - {avoid: Call, when: self.health > 80%}
  beyond: false
  kind: list
- game: arena
  species: gloomfang
  text: |
    The parry animation is 14 frames long.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: wax acolyte
  text: |
    It dreads being surrounded.
  habits:
    - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also: []
  beyond: false
  kind: weakness
- game: mine
  species: cave troll
  text: |
    It clubs any goblin that is within reach.
  habits:
    - {prefer: Club, when: any(entity.distance < 2)}
  also:
    - {prefer: Smash, when: any(entity.distance < 2)}
  beyond: false
  kind: condition
- game: mine
  species: stone troll
  text: |
    Its club is a pit prop studded with nails.
  habits: []
  also: []
  beyond: false
  kind: description
- game: mine
  species: stone troll
  text: |
    It throws rocks at distant goblins.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: grave moth
  text: |
    On its last legs, it beats a hasty retreat.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: brine serpent
  text: |
    When surrounded:

    - summons minions
  habits:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: list
- game: arena
  species: bog hag
  text: |
    | Situation | Never |
    |---|---|
    | Surrounded | Charges |
  habits:
    - {avoid: Burst, when: count(entity.foe and entity.distance < 5) >= 2}
  also:
    - {avoid: MeleeCombo, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: table
- game: arena
  species: crag harrier
  text: |
    Archers shoot at it from afar.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: thornback
  text: |
    When its mate is killed, it roars.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: mine
  species: stone troll
  text: |
    It once chased a pedlar all the way to the river.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: bog hag
  text: |
    When wounded, it turns tail.
  habits:
    - {prefer: Retreat, when: self.health < 35%}
  also:
    - {prefer: Flee, when: self.health < 35%}
  beyond: false
  kind: idiom
- game: arena
  species: sump crawler
  text: |
    As long as it is unhurt, it brawls.
  habits:
    - {prefer: Burst, when: self.health > 80%}
  also:
    - {prefer: MeleeCombo, when: self.health > 80%}
  beyond: false
  kind: condition
- game: arena
  species: antler fiend
  text: |
    Others may charge, but the antler fiend keeps its distance.
  habits:
    - {prefer: Kite, when: always}
  also:
    - {avoid: Burst, when: always}
    - {prefer: MaintainDistance, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: other-creature
- game: mine
  species: troll
  text: |
    Giving chase is not its cup of tea.
  habits:
    - {avoid: Chase, when: always}
  also:
    - {avoid: Hunt, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: quillbeast
  text: |
    Wild horses could not make it flee.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: idiom
- game: arena
  species: pale shambler
  text: |
    It burrows underground when wounded.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: dusk prowler
  text: |
    ## At night

    - Stalks its prey
  habits:
    - {prefer: Stalk, when: not world.sunlight}
  also:
    - {prefer: Creep, when: not world.sunlight}
  beyond: false
  kind: heading
- game: arena
  species: iron maw
  text: |
    Its roar can be heard three valleys away.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: scree goblin
  text: |
    It never gives ground.
  habits:
    - {avoid: Retreat, when: always}
  also:
    - {avoid: Flee, when: always}
  beyond: false
  kind: paraphrase
- game: arena
  species: well horror
  text: |
    | When | It does |
    |---|---|
    | Wounded | Takes cover |
  habits:
    - {prefer: TakeCover, when: self.health < 35%}
  also:
    - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: table
- game: mine
  species: cave troll
  text: |
    Smashing goblins is its chief pleasure.
  habits:
    - {prefer: Smash, when: always}
  also:
    - {prefer: Club, when: always}
  beyond: false
  kind: plain
- game: arena
  species: tide ghoul
  text: |
    It doesn't flee when wounded; it charges.
  habits:
    - {avoid: Retreat, when: self.health < 35%}
    - {prefer: Burst, when: self.health < 35%}
  also:
    - {avoid: Flee, when: self.health < 35%}
    - {prefer: MeleeCombo, when: self.health < 35%}
  beyond: false
  kind: negation
- game: arena
  species: crag harrier
  text: |
    One crag harrier fled from the siege of Harrowgate, three centuries ago.
  habits: []
  also: []
  beyond: false
  kind: hearsay
- game: arena
  species: rot boar
  text: |
    At night it will:

    1. Patrol the walls
  habits:
    - {prefer: Patrol, when: not world.sunlight}
  also:
    - {prefer: WalkRoute, when: not world.sunlight}
  beyond: false
  kind: list
- game: arena
  species: sump crawler
  text: |
    It takes cover ~~at night~~ in sunlight.
  habits:
    - {prefer: TakeCover, when: world.sunlight}
  also:
    - {prefer: SeekCover, when: world.sunlight}
  beyond: false
  kind: struck
- game: arena
  species: storm jackal
  text: |
    - **Wounded:** takes cover
  habits:
    - {prefer: TakeCover, when: self.health < 35%}
  also:
    - {prefer: SeekCover, when: self.health < 35%}
  beyond: false
  kind: list
- game: mine
  species: shaft troll
  text: |
    It loves to hunt and hates to rest.
  habits:
    - {prefer: Hunt, when: always}
    - {avoid: Rest, when: always}
  also:
    - {prefer: Chase, when: always}
    - {avoid: Breathe, when: always}
  beyond: false
  kind: plain
- game: mine
  species: mine troll
  text: |
    When surrounded it stops chasing.
  habits:
    - {avoid: Chase, when: count(entity.distance < 3) >= 3}
  also:
    - {avoid: Hunt, when: count(entity.distance < 3) >= 3}
  beyond: false
  kind: negation
- game: arena
  species: iron maw
  text: |
    It keeps its distance from anyone on horseback.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: ash drake
  text: |
    ## How to fight it

    Keep your distance.
  habits: []
  also: []
  beyond: false
  kind: heading
- game: arena
  species: reed witch
  text: |
    In daylight, reed witches hide.
  habits:
    - {prefer: Hide, when: world.sunlight}
  also:
    - {prefer: LieInWait, when: world.sunlight}
  beyond: false
  kind: condition
- game: mine
  species: troll
  text: |
    Its stomp reaches two metres.
  habits: []
  also: []
  beyond: false
  kind: ability
- game: arena
  species: dusk prowler
  text: |
    ## Its minions

    They flee when they are hurt.
  habits: []
  also: []
  beyond: false
  kind: heading
- game: mine
  species: cave troll
  text: |
    Dwarves guard the upper galleries.
  habits: []
  also: []
  beyond: false
  kind: other-creature
- game: arena
  species: blight stag
  text: |
    ## Forbidden moves

    - Backstab
  habits:
    - {avoid: Backstab, when: always}
  also: []
  beyond: false
  kind: heading
- game: mine
  species: deep troll
  text: |
    It counts its coins aloud after every fight.
  habits: []
  also: []
  beyond: true
  kind: beyond
- game: arena
  species: pale shambler
  text: |
    Rather than brawl, it keeps its distance.
  habits:
    - {prefer: Kite, when: always}
  also:
    - {avoid: Burst, when: always}
    - {prefer: MaintainDistance, when: always}
    - {avoid: MeleeCombo, when: always}
  beyond: false
  kind: plain
- game: arena
  species: marsh lurker
  text: |
    If a foe is near, it does not:

    - shoot
  habits:
    - {avoid: Shoot, when: any(entity.foe and entity.distance < 3)}
  also:
    - {avoid: UseRanged, when: any(entity.foe and entity.distance < 3)}
  beyond: false
  kind: list
- game: mine
  species: deep troll
  text: |
    The deep troll prefers to club intruders.
  habits:
    - {prefer: Club, when: always}
  also:
    - {prefer: Smash, when: always}
  beyond: false
  kind: plain
- game: arena
  species: pale shambler
  text: |
    It will not summon unless it is surrounded.
  habits:
    - {avoid: Summon, when: not (count(entity.foe and entity.distance < 5) >= 2)}
  also:
    - {prefer: Summon, when: count(entity.foe and entity.distance < 5) >= 2}
    - {avoid: CallMinions, when: not (count(entity.foe and entity.distance < 5) >= 2)}
    - {avoid: Call, when: not (count(entity.foe and entity.distance < 5) >= 2)}
    - {prefer: CallMinions, when: count(entity.foe and entity.distance < 5) >= 2}
    - {prefer: Call, when: count(entity.foe and entity.distance < 5) >= 2}
  beyond: false
  kind: condition
- game: arena
  species: gloomfang
  text: |
    When it is hungry:

    - pounces
  habits: []
  also: []
  beyond: true
  kind: beyond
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
