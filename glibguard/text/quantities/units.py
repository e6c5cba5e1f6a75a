"""Units, currencies and scales. Their names in each language come from the Unicode CLDR."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache

lazy from babel import Locale

from glibguard.text.quantities.phrases import Phrases, locales
from glibguard.text.quantities.quantity import Unit

#: Each dimension's units by their CLDR names, with their sizes.
_SIZES = {
    "length": "meter=1 kilometer=1e3 centimeter=1e-2 millimeter=1e-3 micrometer=1e-6 nanometer=1e-9 mile=1609.344 "
    "yard=0.9144 foot=0.3048 inch=0.0254 nautical-mile=1852 light-year=9460730472580800",
    "mass": "gram=1 kilogram=1e3 milligram=1e-3 microgram=1e-6 tonne=1e6 ton=907184.74 pound=453.59237 "
    "ounce=28.349523125",
    "duration": "second=1 millisecond=1e-3 microsecond=1e-6 nanosecond=1e-9 minute=60 hour=3600 day=86400 week=604800 "
    "month=2629800 year=31557600 decade=315576000 century=3155760000",
    "area": "square-meter=1 square-kilometer=1e6 square-centimeter=1e-4 hectare=1e4 acre=4046.8564224 "
    "square-mile=2589988.110336 square-foot=0.09290304 square-inch=0.00064516",
    "volume": "liter=1 milliliter=1e-3 centiliter=1e-2 deciliter=0.1 cubic-meter=1e3 cubic-centimeter=1e-3 "
    "cubic-foot=28.316846592 gallon=3.785411784 quart=0.946352946 pint=0.473176473 cup=0.2365882365 "
    "fluid-ounce=0.0295735295625 tablespoon=0.01478676478125 teaspoon=0.00492892159375",
    "speed": "kilometer-per-hour=1 meter-per-second=3.6 mile-per-hour=1.609344 knot=1.852",
    "digital": "byte=1 kilobyte=1e3 megabyte=1e6 gigabyte=1e9 terabyte=1e12 petabyte=1e15 bit=1/8 kilobit=125 "
    "megabit=125e3 gigabit=125e6",
    "energy": "joule=1 kilojoule=1e3 kilocalorie=4184 foodcalorie=4184 kilowatt-hour=36e5",
    "power": "watt=1 milliwatt=1e-3 kilowatt=1e3 megawatt=1e6 gigawatt=1e9 horsepower=745.7",
    "frequency": "hertz=1 kilohertz=1e3 megahertz=1e6 gigahertz=1e9",
    "pressure": "pascal=1 hectopascal=100 kilopascal=1e3 megapascal=1e6 millibar=100 millimeter-ofhg=133.322 "
    "pound-force-per-square-inch=6894.757",
}
PERCENT = Unit("ratio", Fraction(1, 100))
DAY = Unit("duration", Fraction(86400))
YEAR = Unit("duration", Fraction(31557600))
BUSINESS_DAY = Unit("business days")
CALENDAR_DAY = Unit("calendar days")
_CELSIUS, _FAHRENHEIT = Unit("temperature"), Unit("temperature", Fraction(5, 9), Fraction(-160, 9))
_UNITS = {
    f"{dimension}-{name}": Unit(dimension, Fraction(size))
    for dimension, sizes in _SIZES.items()
    for name, size in (entry.split("=") for entry in sizes.split())
} | {
    "concentr-percent": PERCENT,
    "concentr-permille": Unit("ratio", Fraction(1, 1000)),
    "electric-volt": Unit("voltage"),
    "electric-ampere": Unit("current"),
    "electric-milliampere": Unit("current", Fraction(1, 1000)),
    "temperature-celsius": _CELSIUS,
    "temperature-fahrenheit": _FAHRENHEIT,
}
#: Not every ISO 4217 code, since "TOP 10" and "PHP 8" are no money. The first to share a name is its likeliest meaning.
_CODES = """USD EUR GBP JPY CNY INR CAD AUD NZD SGD HKD TWD CHF NOK DKK SEK ISK PLN CZK HUF RON RUB UAH KRW BRL MXN ARS
CLP ZAR NGN KES EGP AED SAR ILS PKR IDR MYR THB VND"""
CURRENCIES = tuple(_CODES.split())
#: Common spellings that the CLDR lacks.
_SPELLINGS: dict[str, tuple[Unit, ...]] = {
    "per cent|pct|percentage|percentage point|percentage points|％": (PERCENT,),
    "business day|business days|working day|working days|workdays|Werktage|Werktagen|días hábiles|días laborables|"
    "jours ouvrés|个工作日|工作日|営業日": (BUSINESS_DAY,),
    "calendar day|calendar days": (DAY, CALENDAR_DAY),
    "Tagen|日間": (DAY,),
    "Monaten|ヶ月|カ月": (_UNITS["duration-month"],),
    "Jahren|岁|歳": (YEAR,),
    "mcg|µg|ug": (_UNITS["mass-microgram"],),
    "c.": (_UNITS["volume-cup"],),
    "lbs": (_UNITS["mass-pound"],),
    "kilo|kilos|kgs": (_UNITS["mass-kilogram"],),
    "tonne|tonnes|tons|ton": (_UNITS["mass-tonne"],),
    "hrs": (_UNITS["duration-hour"],),
    "mins": (_UNITS["duration-minute"],),
    "kph|kmh": (_UNITS["speed-kilometer-per-hour"],),
    "sq km|km2": (_UNITS["area-square-kilometer"],),
    "sq m|m2": (_UNITS["area-square-meter"],),
    "calorie|calories": (_UNITS["energy-kilocalorie"],),
    "C|° C|℃|ºC|Celsius|degrees C|degrees centigrade": (_CELSIUS,),
    "F|° F|℉|ºF|Fahrenheit|degrees F": (_FAHRENHEIT,),
    "°|degree|degrees": (Unit("angle"), _CELSIUS, _FAHRENHEIT),
    "IU": (Unit("international units"),),
    "cent|cents|¢": tuple(Unit(code, Fraction(1, 100)) for code in ("USD", "EUR", "CAD", "AUD")),
    "pence": (Unit("GBP", Fraction(1, 100)),),
    "元|RMB": (Unit("CNY"),),
    "BC|BCE|B.C.|B.C.E.|v. Chr.|a. C.|av. J.-C.": (Unit("era BC"),),
    "AD|CE|A.D.|C.E.|n. Chr.|d. C.|ap. J.-C.": (Unit("era AD"),),
}
#: Signs that several currencies share, or that the CLDR gives only at home.
_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP",
    "US$": "USD",
    "C$": "CAD",
    "AU$": "AUD",
    "S$": "SGD",
    "¥": "JPY CNY",
    "￥": "JPY CNY",
    "kr": "NOK DKK SEK ISK",
    "Kč": "CZK",
    "Rs": "INR PKR",
}
#: These are scales only next to a currency, or joined to the digits.
SCALE_LETTERS = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "t": 10**12}
_SCALES = {"hundred": 100, "dozen": 12, "lakh": 10**5, "crore": 10**7, "mn": 10**6, "bn": 10**9, "tn": 10**12}
_SCALES |= {"百": 100, "千": 10**3, "百万": 10**6, "千万": 10**7, "Mio": 10**6, "Mrd": 10**9}


def _signs() -> Iterator[tuple[str, Unit, str]]:
    for sign, codes in _SIGNS.items():
        yield from ((sign, Unit(code), "en") for code in codes.split())
    for code in CURRENCIES:
        yield code, Unit(code), "en"
    for language, locale in locales().items():
        symbols = locale.currency_symbols
        yield from ((symbols[code], Unit(code), language) for code in CURRENCIES if len(symbols.get(code, "")) > 0)


def _names() -> Iterator[tuple[str, Unit, str]]:
    for language, locale in [("en", Locale("en", "GB")), *locales().items()]:
        # Babel's public functions format one amount at a time, and give no list of a unit's names.
        patterns, plurals = locale._data["unit_patterns"], locale._data["currency_names_plural"]
        widths = ("long", "short") if language in ("en", "ru", "zh", "ja") else ("long",)
        for name, unit in _UNITS.items():
            for width in widths:
                for count, pattern in patterns.get(name, {}).get(width, {}).items():
                    if count != "per" and isinstance(pattern, str) and pattern.startswith("{0}"):
                        yield pattern.removeprefix("{0}"), unit, language
        for code in CURRENCIES:
            for name in plurals.get(code, {}).values():
                yield name, Unit(code), language
                # "Norwegian kroner" and "dólares estadounidenses" go by their nouns too.
                words = name.replace("-", " ").split()
                noun = words[0] if language in ("es", "fr", "it", "pt", "pl") else words[-1]
                if noun not in ("real", "won"):
                    yield noun, Unit(code), language


@cache
def unit_names() -> Phrases[Unit]:
    """What may follow a number."""
    spellings = [
        (name, unit, "en") for names, units in _SPELLINGS.items() for name in names.split("|") for unit in units
    ]
    return Phrases(sorted([*spellings, *_names(), *_signs()], key=lambda row: row[2] != "en"))


@cache
def unit_prefixes() -> Phrases[Unit]:
    """What may stand before a number."""
    eras = {"AD": "era AD", "A.D.": "era AD", "公元": "era AD", "公元前": "era BC", "紀元前": "era BC"}
    return Phrases([*((name, Unit(era), "en") for name, era in eras.items()), *_signs()])


@cache
def scale_names() -> Phrases[int]:
    """Words such as "million" and "万"."""
    rows = [(name, size, "en") for name, size in _SCALES.items()]
    for language, locale in locales().items():
        for patterns in locale.compact_decimal_formats["long"].values():
            for size, pattern in patterns.items():
                if pattern.pattern.count("0") == 1:
                    rows.append((pattern.pattern.replace("0", ""), int(size), language))
    return Phrases(rows)
