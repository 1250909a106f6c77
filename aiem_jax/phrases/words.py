"""The English word lists that the phrase rules use."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


VERBS = _words("""
add adjust aim announce applaud apply approach argue arrange arrive ascend ask assemble assist
attach attack bake balance bark bash baste bathe beat bend bite blanch blend block blow blowdry boil
bounce bow braise break breathe bring broil browse buckle buff build bump burn bury buy capture
caramelize carry carve catch celebrate change chant chase chat check cheer chew choose chop chuck
clap clean climb close coat collect combine come compete complete congratulate connect construct
cook cool count cover crack crash crawl create cross crouch crumble crush cry cuddle curl cut dab
dampen dance dangle debone decorate deglaze deliver demonstrate descend describe deseed detach
devein dice dig dip disassemble discard discuss dismount display dissolve distribute dive divide do
dodge drag drain draw dredge dribble drift drill drink drip drive drizzle drop dry dump dunk eat
embrace emerge empty enjoy enter examine exercise exhale exit explain explore fall fasten feed feel
fetch fight fill find fit fix flap flatten flex fling flip float flow fluff fly fold follow freeze
frolic fry gallop gargle garnish gather gaze gesture get give glance glide go grab grasp grate graze
greet grind grip groom grow guide hang haul heave hide hit hoist hold hop hover hug hunt hurdle hurl
inflate inhale inject insert inspect install instruct interact interview introduce jog join juggle
jump kick kiss knead kneel knit knock laugh launch lay lean leap learn leave lick lie lift listen
load look loosen lose lower lunge make maneuver march marinade marinate mash massage measure meet
melt mince mix moisten mount move mow nap narrate navigate nod nudge observe offer open operate
overlook pack parasail participate pass pat pause pay pedal peek peel peer perform pet pick pierce
place play pluck plunge poach point poke pop pose pounce pound pour practice prance pray preheat
prep prepare present press pull pump punch pursue push put raise rappel reach react read reattach
receive recite reduce reel refrigerate rehearse relax release remove repair repeat replace rescue
rest retrieve return reveal ride rinse rip rise roast roll rotate rub run sail salute saute scale
scamper scatter scoop score scramble scrape scratch scream scroll scrub scrunch seal sear season
secure sell send separate serve set sew shake share sharpen shave shine shoot shout shove show shred
shrink shrug shuffle sieve sift simmer sing sip sit skate skim skip slam slap sleep slice slide slip
slit smash smear smell smile smoke snap sniff snorkel soak soften solve somersault spar speak spike
spill spin spit splash splatter split spray spread sprinkle sprint squat squeeze squirt stab stack
stand stare steam steer stir stomp stop straighten strain stretch strike stroke stroll strum style
submerge suck surf swallow swat sway sweep swim swing swipe swirl switch tackle take talk tap taste
teach tear tell tenderize test thaw thicken throw thump tickle tie tighten tilt toss touch tow
transfer transform trap travel trek trim trot tuck tug tumble turn twiddle twirl twist uncover undo
unfold unload unlock unplug unroll unscrew untie unwrap unzip use visit volley wade wait wake
wakeboard walk wander wash watch wave weave weigh weld whip whisk whistle wiggle win windsurf wipe
wobble work wrap wrestle wring write yawn yell
""")

# Verbs that are as often nouns or adjectives, so their neighbours must speak for them.
NOUN_VERBS = _words("""
bat batter bike board bowl box braid bread brown brush butter camp canoe chill clip coach color comb
core crochet cube cycle dress drum dust dye fence file film filter fire fish flour form frost fuel
glaze glue grease grill guard hammer hand head heat hike hook hose ice iron juice kayak label ladle
land lasso lather layer light line lock mark microwave mop nail oil paddle paint park paste
photograph pile pin pinch pipe pitch plant plaster plate plug polish pot process puree race raft
rake record rock rope row salt sand screw shampoo shape shop shovel sign skateboard sketch skewer
ski skin sled smooth snowboard spoon step stick stitch stuff tape tattoo thread tile toast top train
trip type vacuum vault warm water wax wet wind
""")

# Verbs that name no action: 'is seen', 'begins to', 'the camera pans'.
LIGHT_VERBS = _words("""
allow appear attempt become begin cause consist contain continue decide end fade fail feature finish
have help include keep lead let like manage need pan proceed remain resume say see seem start
struggle surround transition try want wear zoom
""")

IRREGULAR_PAST = _words("""
ate:eat beaten:beat began:begin bent:bend blew:blow blown:blow broke:break broken:break
brought:bring built:build came:come caught:catch did:do done:do drawn:draw drew:draw driven:drive
drove:drive dug:dig eaten:eat fed:feed fell:fall flew:fly fought:fight gave:give given:give gone:go
got:get had:have held:hold hung:hang kept:keep laid:lay led:lead made:make ran:run ridden:ride
rode:ride sang:sing sat:sit seen:see shown:show spoke:speak spun:spin stood:stand swam:swim
swept:sweep swung:swing taken:take taught:teach threw:throw thrown:throw told:tell took:take went:go
won:win written:write wrote:write
""")

# Participles that describe a state, not something being done.
STATES = _words("""
attached colored cooked covered done dressed filled finished followed gathered lined located mixed
parked seated set surrounded tied used
""")

# Before 'and' these share the next verb's object.
TRANSITIVE_PAIRS = _words("""
add blend brush catch chop clean close comb cut dice drain dry fold grate heat lift mince mix open
peel pet pull push raise rinse roll scrub season slice stir throw trim wash wipe
""")

ING_NOUNS = _words("""
amazing anything awning building ceiling clearing clothing dumpling during earring evening
everything flooring footing icing interesting king lettering matching morning nothing opposing
padding ping pudding railing remaining ring seasoning sibling siding something spring string
stuffing surrounding thing upcoming varying viking wedding wing wording
""")

# After an -ing word these make one noun: 'baking soda', 'swimming pool'.
ING_COMPOUNDS = _words("""
alley bag bar board bowl cream credit cup dish equipment field gear glove gun helmet kit line lot
machine mask mat match needle oil pan paper pin pole pool pot powder ramp rink rod room sauce screen
sheet shoe soda spoon spray suit tape tool tray trunk
""")

BE = _words("am are aren't be been being is isn't was were")

MODALS = _words("""
can can't cannot could didn't doesn't don't let's may might must should will would
""")

SINGULAR_SUBJECTS = _words("""
another everybody everyone he it one she somebody someone that which who
""")

PLURAL_SUBJECTS = _words("all both children i men others people they we who women you")

PEOPLE = _words("athlete baby boy cat chef child dog girl guy kid lady man person player woman")

PRONOUNS = _words("""
anything everyone everything he here herself him himself i it itself me myself nothing oneself she
someone something them themselves there they us we what which who whom whose you yourself
""")

DETERMINERS = _words("""
a all an another any both each eight either eleven enough every few first five four half her his its
many more most much multiple my nine no numerous one other our quarter second seven several six some
ten that the their these third this those three twelve twenty two various your
""")

PREPOSITIONS = _words("""
about above across against along alongside among around at atop behind below beneath beside between
by down during for from in inside into like near next of off on onto out outside over past through
throughout to toward towards under underneath up upon with within without
""")

PARTICLES = _words("away down off out up")

LINKS = _words("""
, after although and as because before but how if once or so than then though till until when where
whether while whilst why
""")

ADVERBS = _words("""
afterward afterwards again ahead almost alone already also always apart aside away back backward
backwards even ever fast first forth forward forwards further hard indoors instead just later maybe
meanwhile never next not now often outdoors overnight please quite really sideways sometimes soon
still together too twice upside very well yet
""")

LY_NOUNS = _words("""
apply assembly belly bully butterfly chilly curly dolly elderly family fly jelly lily rally
""")

# Left out of an object, unless nothing follows them.
ADJECTIVES = _words("""
additional asian awesome bald beautiful big black blond blonde blue boneless bright brown calm clean
clear coarse cold colorful concrete curly dark deep different dirty dry elderly empty entire
excellent excess extra fake female final fine flat free fresh full golden good gray great green grey
ground happy heavy high hot huge indoor large larger last left light little lone long low main male
medium middle narrow new nice ok okay old older orange organic outdoor own pink plain proper purple
raw ready red remaining right round same separate short similar simple single skinless slow small
smaller soft special steep stuck tall tan thick thin tiny various warm wet white whole wide wooden
yellow young younger
""")

# 'A pinch of salt' is salt.
AMOUNTS = _words("""
amount bit bottle bowl bunch can couple cup dash drop g glass gram group handful inch jar kg kind lb
little lot ml number ounce oz packet pair piece pile pinch portion pound quantity rest series set
slice sort spoon spoonful sprig stalk tablespoon tbsp teaspoon tsp type variety
""")

# As objects these say nothing.
VAGUE = _words("""
bit end front hour lot middle minute moment night other part place quantity second side thing time
top way while
""")

# What people say in any how-to video, whatever it is about.
CHATTER = _words("""
alright ask can't channel check come comment day do don't easy enjoy feel find follow funny get give
go gonna got gotta guy healthy hello here's hey hi hope i'm i've know learn leave let's look love
mean music oh ok okay people person pretty show speak stuff sure take talk tell thank that's thing
think today try use video visit wait wanna watch we've welcome work yeah yes you've
""")

# Recipes list these with no commas, so each ends an item, unless one of FOOD_FORMS follows it.
FOODS = _words("""
apple avocado bacon basil bean beef beer bread breadcrumb broccoli broth butter cabbage cardamom
carrot cayenne celery cheddar cheese chicken chickpea chile chili chilli chilly chive cilantro
cinnamon clove coriander corn cornstarch cream crouton crumb cucumber cumin dill egg fish flake
flour garlic ginger ham herb honey juice ketchup kimchi lamb leaf leek lemon lettuce lime masala
mayo mayonnaise meat milk mint mirin miso mozzarella mushroom mustard noodle nut nutmeg oil onion
oregano paprika parmesan parsley pasta paste pea peanut pepper pickle pork potato powder rice
rosemary saffron sage sake salt sauce sausage scallion seasoning seed shallot shrimp soda spice
spinach starch stock sugar sumac syrup tahini thyme tofu tomato turmeric vegetable vinegar water
wine yeast yogurt yolk zest
""")

FOOD_FORMS = _words("""
ball base breast broth cheese chop clove crumb cube dough fillet flake juice leaf mix mixture noodle
paper paste patty piece powder puree ring roll salad sauce seed sheet slice soup sprout starch stick
stock strip substitute syrup thigh vinegar white wing wrapper yolk zest
""")

SAME_IN_SINGULAR = _words("""
abs aerobics asparagus binoculars canvas chess christmas clothes couscous credits darts dominoes gas
glasses goggles gymnastics headphones hummus jeans lens molasses news pants pliers scissors series
shears shorts stairs stilts sunglasses tennis tongs
""")

IRREGULAR_PLURALS = _words("""
brownies:brownie buses:bus calves:calf children:child chilies:chili chillies:chilli cookies:cookie
feet:foot halves:half knives:knife leaves:leaf lenses:lens loaves:loaf mangoes:mango men:man
movies:movie potatoes:potato scarves:scarf selfies:selfie shelves:shelf teeth:tooth tomatoes:tomato
veggies:vegetable women:woman
""")
