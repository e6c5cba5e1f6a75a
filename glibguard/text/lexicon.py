"""Closed word classes of English, German, Spanish and Chinese, in lower case and without accents."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


#: Words that never answer a question: grammar, hedges, courtesies, and the verbs that only introduce an answer.
FUNCTION_WORDS = {
    "en": _set(
        """a an the and or but nor so if then than that this these those there here it its he she they them his her
        their him we us our you your i me my is are was were be been being am has have had having do does did done will
        would shall should can could may might must of in on at to for from by with as into onto upon about around over
        under between among through during within via per which who whom whose what when where why how also too very
        just only both each either any some such other same not no never yes well however therefore thus hence because
        due while whereas although though since after before including like approximately roughly nearly mainly mostly
        primarily typically usually generally commonly often actually currently originally specifically likely probably
        perhaps maybe indeed really known called named referred considered believed located based according answer
        question sure certainly course think believe sorry please thanks thank hello hi ok okay
        i'm i've i'd i'll you've we're we've
        it's that's there's here's you're they're he's she's let's don't doesn't didn't isn't aren't
        wasn't weren't can't cannot couldn't won't wouldn't hasn't haven't"""
    ),
    "de": _set(
        """der die das den dem des ein eine einer eines einem einen und oder aber wenn dann als dass dies diese dieser
        dieses es er sie ihn ihm ihr ihre sein seine wir ich du man ist sind war waren wird werden wurde wurden hat
        haben hatte kann von vom in im an am auf zu zum zur fur aus bei mit nach uber unter um durch etwa ungefahr
        wer wen wem was wann wo warum wie welche welcher welches viele auch sehr nur nicht kein keine nie ja nein sich
        heisst lautet antwort jahr jahre liegt"""
    ),
    "es": _set(
        """el la los las lo un una unos unas y e o pero si que este esta estos ese esa ella ellos su sus se le les yo
        es son era eran fue fueron ser ha han habia hay de del en a al por para con sin sobre entre desde hasta como
        quien quienes cual cuales cuando donde cuanto cuantos cuantas tambien muy solo no nunca aproximadamente llama
        respuesta ano"""
    ),
    "zh": frozenset("的了是在和与或也都就被把由于为以及这那它他她我你们有吗呢吧啊么什谁哪不没"),
}
NEGATIONS = _set("not no never neither nor without cannot nicht kein keine keinen nie niemals nunca ni 不 没 非")
YES = _set("yes yeah true correct ja si 是 对")
NO = _set("no nope false incorrect nein 不 否")
#: Small words that stand inside a name, as in "Vincent van Gogh".
NAME_LINKS = _set("of the de del la le van von der da di du bin al")
MONTHS = _set(
    """january february march april may june july august september october november december januar februar marz mai
    juni juli oktober dezember enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre
    diciembre"""
)
ABBREVIATIONS = _set("mr mrs ms dr prof st mt jr sr vs no inc ltd co gen lt col sgt capt rev approx ca bzw nr sra")
