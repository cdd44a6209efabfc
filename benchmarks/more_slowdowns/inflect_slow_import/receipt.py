import inflect

words = inflect.engine()
basket = {"loaf": 2, "cherry": 40, "knife": 1}
print(words.join([f"{words.number_to_words(n)} {words.plural(item, n)}" for item, n in basket.items()]))
