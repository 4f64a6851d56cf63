"""The English words by which people most often describe their photos.

Signs and covers have them too, but whoever asks for "a blue boat" does not want a book called
"Blue". So written words count for little against these, in an index and in late fusion alike.
"""

from itertools import cycle

ADJECTIVES = """
    red orange yellow green blue purple pink brown black white grey gold dark bright big small
    little large tall old young blond wooden striped
    """.split()  # noqa: SIM905
NOUNS = """
    man woman boy girl child baby person people guy lady men women children kids family couple crowd
    friends bride student player worker dog puppy cat kitten horse cow sheep bird duck fish bear
    lion rabbit butterfly animal shirt dress jacket coat hat cap helmet shoes jeans suit glasses
    hair face hand smile bag umbrella car bus truck train plane boat bicycle motorcycle road street
    bridge building house church tower castle wall fence door window stairs beach sea wave lake
    river pool water waterfall mountain hill rock forest tree flower grass field garden park snow
    ice sand desert sky cloud sunset sun moon rain night fire city town room kitchen table chair bed
    sofa desk food cake pizza bread fruit coffee wine bottle cup book phone computer camera guitar
    toy ball game football tennis party wedding concert
    """.split()  # noqa: SIM905
VERBS = """
    running walking sitting standing jumping playing swimming dancing riding eating sleeping holding
    climbing singing
    """.split()  # noqa: SIM905
WORDS = (*ADJECTIVES, *NOUNS, *VERBS)


def is_everyday(word: str) -> bool:
    """Of a word in lower case, which may be a plural."""
    return word in WORDS or word.removesuffix("s") in WORDS


def everyday_queries() -> list[str]:
    """Such as "dog", "a dog" and "a brown dog"."""
    pairs = zip(cycle(ADJECTIVES), NOUNS, strict=False)
    described = (f"a {adjective} {noun}" for adjective, noun in pairs)
    return [*WORDS, *(f"a {word}" for word in WORDS), *described]
