# Questions that a language model wrote for this project. Each paraphrases one sentence of a long
# passage about one of Open5e's creatures, and lists the titles of the passages that answer it.
# They were split at random. The search was designed on `development` alone.
development:
  a victim who obeys the monster and loses the ability to react:
    - Aboleth > Actions > Enslave
  who can talk mind to mind with its thrall however far apart they are:
    - Aboleth > Actions > Enslave
  does getting hurt give a dominated victim another chance to break free:
    - Aboleth > Actions > Enslave
  can a thrall shake off the control by travelling a mile away:
    - Aboleth > Actions > Enslave
  which mind control ends when its master goes to another dimension:
    - Aboleth > Actions > Enslave
  which infection needs high-level healing magic to get rid of:
    - Aboleth > Actions > Tentacle
  an illness that does nothing for the first sixty seconds:
    - Aboleth > Actions > Tentacle
  what makes your flesh go see-through and slippery:
    - Aboleth > Actions > Tentacle
  a curse that burns you on dry land unless you keep yourself wet:
    - Aboleth > Actions > Tentacle
  what monster is wrapped in slime when submerged:
    - Aboleth > Traits > Mucous Cloud
  how long does the illness last if I fail after touching the aboleth:
    - Aboleth > Traits > Mucous Cloud
  can a wyrm scare everyone who knows it is there:
    - Adult Green Dragon > Actions > Frightful Presence
    - Ancient Bronze Dragon > Actions > Frightful Presence
  once I have resisted a dragon's terror, am I safe for a day:
    - Adult Green Dragon > Actions > Frightful Presence
    - Ancient Bronze Dragon > Actions > Frightful Presence
  a wedge-shaped blast of force that repels:
    - Ancient Bronze Dragon > Actions > Breath Weapons
  who can pass for a person or an animal no tougher than itself:
    - Ancient Bronze Dragon > Actions > Change Shape
  does a disguised dragon keep its mind and its voice:
    - Ancient Bronze Dragon > Actions > Change Shape
  how much movement does it cost the monster to let go:
    - Cloaker > Actions > Bite
  do the fake copies fool someone who is blind:
    - Cloaker > Actions > Phantasms
  copies that shuffle about so nobody can tell the original:
    - Cloaker > Actions > Phantasms
  can its maker talk it down:
    - Flesh Golem > Traits > Berserk
  what smashes the furniture when nobody is around to hit:
    - Flesh Golem > Traits > Berserk
  which monster may lose control when it is badly damaged:
    - Flesh Golem > Traits > Berserk
  can the frenzy come back after it has been calmed:
    - Flesh Golem > Traits > Berserk
  am I safe from the spirit's looks after shaking off the fright:
    - Ghost > Actions > Horrifying Visage
  how do I get my lost youth back:
    - Ghost > Actions > Horrifying Visage
  whose face terrifies the living who look at it:
    - Ghost > Actions > Horrifying Visage
  can I hurt the ghost while it is inside somebody:
    - Ghost > Actions > Possession
  where does the spirit turn up after leaving its host:
    - Ghost > Actions > Possession
  how do you exorcise it:
    - Ghost > Actions > Possession
  what takes over a person's body and vanishes:
    - Ghost > Actions > Possession
  how likely is a fiend to bring in others of its kind:
    - "Glabrezu > Actions > Variant: Summon Demon"
  can a conjured fiend call yet more fiends:
    - "Glabrezu > Actions > Variant: Summon Demon"
  at what point does a rusted blade break for good:
    - Gray Ooze > Traits > Corrode Metal
  what can dissolve a thick iron plate in seconds:
    - Gray Ooze > Traits > Corrode Metal
  do my arrows survive striking it:
    - Gray Ooze > Traits > Corrode Metal
  which wizard-like monster needs no ingredients for its magic:
    - Gynosphinx > Traits > Spellcasting
  does the imp's gear change along with it:
    - Imp > Traits > Shapechanger
  can a wizard see through his pet's eyes:
    - "Imp > Traits > Variant: Familiar"
  which monster can become a mage's companion with a mental link:
    - "Imp > Traits > Variant: Familiar"
  who can spy from afar and beguile people three times daily:
    - Lamia > Traits > Innate Spellcasting
  after resisting the lich's stare, for how long am I safe:
    - Lich > Actions > Frightening Gaze
  which undead stares at a single nearby victim:
    - Lich > Actions > Frightening Gaze
  whose freezing hand leaves you unable to move:
    - Lich > Actions > Paralyzing Touch
  who can slay with a single utterance:
    - Lich > Traits > Spellcasting
  who can read minds:
    - Lich > Traits > Spellcasting
  which monster can raise corpses and throw a ball of flame:
    - Lich > Traits > Spellcasting
  whose hand sets people alight:
    - Magmin > Actions > Touch
  will loose papers and straw nearby catch light when it is slain:
    - Magmin > Traits > Death Burst
  an infection that wears your health down a little more each day:
    - Otyugh > Actions > Bite
  how many people can the otyugh hold at once:
    - Otyugh > Actions > Tentacle
  how hard is it to wriggle out of a T. rex's mouth:
    - Tyrannosaurus Rex > Actions > Bite
  what happens to a victim who is interred after being drained:
    - Vampire > Actions > Bite
  does a night's sleep restore the life that was sucked out:
    - Vampire > Actions > Bite
    - Vampire Spawn > Actions > Bite
  can being drained of blood kill outright:
    - Vampire > Actions > Bite
    - Vampire Spawn > Actions > Bite
  does mistreating a beguiled person give them a chance to snap out of it:
    - Vampire > Actions > Charm
  the victim thinks of the monster as a dear companion to defend:
    - Vampire > Actions > Charm
  when do the summoned animals go away:
    - Vampire > Actions > Children of the Night
  how quickly do the summoned animals show up:
    - Vampire > Actions > Children of the Night
  is it helpless when it first gets home after a defeat:
    - Vampire > Traits > Misty Escape
  how soon does it begin to heal back in its tomb:
    - Vampire > Traits > Misty Escape
  when is a vampire unable to turn into a bat:
    - Vampire > Traits > Shapechanger
  can ordinary weapons harm it while it is a vapour:
    - Vampire > Traits > Shapechanger
  how fast does it fly as a small winged animal:
    - Vampire > Traits > Shapechanger
  can it seep through a keyhole or a crack under the door:
    - Vampire > Traits > Shapechanger
  which monster is hurt by standing in a river:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  who can become half man and half beast:
    - Werewolf > Traits > Shapechanger
  does a lycanthrope's armour class differ between its shapes:
    - Werewolf > Traits > Shapechanger
held_out:
  which sickness leaves you unable to breathe air:
    - Aboleth > Traits > Mucous Cloud
  what blows you sixty feet backwards:
    - Ancient Bronze Dragon > Actions > Breath Weapons
  who spits a long straight bolt of electricity:
    - Ancient Bronze Dragon > Actions > Breath Weapons
  does a transformed monster get the class abilities of what it imitates:
    - Ancient Bronze Dragon > Actions > Change Shape
  which shapeshifter may merge its gear into its new body:
    - Ancient Bronze Dragon > Actions > Change Shape
  which monster comes crashing down on top of several people:
    - Bulette > Actions > Deadly Leap
  what happens if there is no free square to be shoved into:
    - Bulette > Actions > Deadly Leap
  how do I stay on my feet when the bulette comes down on me:
    - Bulette > Actions > Deadly Leap
  what wraps round your face so that you cannot see and suffocate:
    - Cloaker > Actions > Bite
  while it clings to somebody, can it go for anyone else:
    - Cloaker > Actions > Bite
  which creature latches on to victims that are not huge:
    - Cloaker > Actions > Bite
  how can a friend pull the thing off me:
    - Cloaker > Actions > Bite
  striking a copy makes it vanish:
    - Cloaker > Actions > Phantasms
  does a strong lamp get rid of the decoys:
    - Cloaker > Actions > Phantasms
  how is it decided whether my blow lands on the real one or a copy:
    - Cloaker > Actions > Phantasms
  what armour class do the decoys have:
    - Cloaker > Actions > Phantasms
  which monster makes three false images of itself in the gloom:
    - Cloaker > Actions > Phantasms
  how do I rouse a companion who was put to sleep by a dart:
    - Drow > Actions > Hand Crossbow
  a bolt that leaves you envenomed for sixty minutes:
    - Drow > Actions > Hand Crossbow
  which venom knocks you out if you fail badly:
    - Drow > Actions > Hand Crossbow
  what skill roll is needed to soothe the golem:
    - Flesh Golem > Traits > Berserk
  who lashes out at whoever is closest, friend or foe:
    - Flesh Golem > Traits > Berserk
  how long does the construct's rampage go on:
    - Flesh Golem > Traits > Berserk
  what can make you decades older:
    - Ghost > Actions > Horrifying Visage
  does the spirit learn what its host knows:
    - Ghost > Actions > Possession
  is the host still conscious while a spirit drives them:
    - Ghost > Actions > Possession
  how long does the conjured fiend stick around:
    - "Glabrezu > Actions > Variant: Summon Demon"
  when does damaged plate fall apart entirely:
    - Gray Ooze > Actions > Pseudopod
  whose blow eats away at chain mail:
    - Gray Ooze > Actions > Pseudopod
  my sword gets worse with every blow that I land:
    - Gray Ooze > Traits > Corrode Metal
  who can exile a foe to another plane or turn unseen:
    - Gynosphinx > Traits > Spellcasting
  who can lift a hex and understand any language:
    - Gynosphinx > Traits > Spellcasting
  what does the imp's corpse look like if it is killed in disguise:
    - Imp > Traits > Shapechanger
  which little devil can look like a rodent, a bird or an arachnid:
    - Imp > Traits > Shapechanger
  can the servant quit whenever it likes:
    - "Imp > Traits > Variant: Familiar"
  does its owner get protection from spells by standing next to it:
    - "Imp > Traits > Variant: Familiar"
  who can make herself look like any person as often as she likes:
    - Lamia > Traits > Innate Spellcasting
  who can lay a binding quest on someone once daily:
    - Lamia > Traits > Innate Spellcasting
  can I try again every round to move after the lich has touched me:
    - Lich > Actions > Paralyzing Touch
  who can turn a foe to dust or shelter in an impenetrable sphere:
    - Lich > Traits > Spellcasting
  I keep burning every round until I put myself out:
    - Magmin > Actions > Touch
  which monster blows up when you kill it:
    - Magmin > Traits > Death Burst
  do I get my full health back once the infection is gone:
    - Otyugh > Actions > Bite
  can the sickness from a monster's jaws be fatal:
    - Otyugh > Actions > Bite
  whose limbs seize and pin anyone of human size:
    - Otyugh > Actions > Tentacle
  what bashes its captives together or against a wall:
    - Otyugh > Actions > Tentacle Slam
  being battered leaves you dazed until the monster has acted again:
    - Otyugh > Actions > Tentacle Slam
  can the dinosaur chomp somebody else with a victim in its jaws:
    - Tyrannosaurus Rex > Actions > Bite
  how are new bloodsuckers made:
    - Vampire > Actions > Bite
  which monster heals itself by as much as it drains:
    - Vampire > Actions > Bite
    - Vampire Spawn > Actions > Bite
  who makes its prey offer their neck gladly:
    - Vampire > Actions > Charm
  the victim is not a puppet but puts the best light on whatever is asked:
    - Vampire > Actions > Charm
  how long does the vampire's enchantment hold if nobody interferes:
    - Vampire > Actions > Charm
  who can bring a wolf pack when under the open sky:
    - Vampire > Actions > Children of the Night
  who brings hordes of vermin after dark:
    - Vampire > Actions > Children of the Night
  how long does it have to get back to its coffin:
    - Vampire > Traits > Misty Escape
  what happens to a beaten vampire that is unable to become fog:
    - Vampire > Traits > Misty Escape
  what turns to fog rather than passing out:
    - Vampire > Traits > Misty Escape
  which monster weighs nothing and can float in the same square as an enemy:
    - Vampire > Traits > Shapechanger
  can fog pick things up or talk:
    - Vampire > Traits > Shapechanger
  do its clothes change with it, and what about things in its hands:
    - Vampire > Traits > Shapechanger
  am I safe from it if I stay at home and do not let it in:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  who has to be asked in before coming into a house:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  who fights worse during the day:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  what does a sharpened stick through the chest do:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  who gets burned by the daytime sky:
    - Vampire > Traits > Vampire Weaknesses
    - Vampire Spawn > Traits > Vampire Weaknesses
  does a slain lycanthrope turn back into a person:
    - Werewolf > Traits > Shapechanger
