//! Unicode's raised and lowered characters. It has only some of the alphabet.

/// The characters, and their small forms in the same order.
const SUPERSCRIPTS: (&str, &str) = (
    "0123456789+−=()abcdefghijklmnoprstuvwxyzABDEGHIJKLMNOPRTUVWαβγδθφχ⊤⊺∘∗*′″†",
    "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵀᵁⱽᵂᵅᵝᵞᵟᶿᵠᵡᵀᵀ°**′″†",
);
const SUBSCRIPTS: (&str, &str) = ("0123456789+−=()aehijklmnoprstuvxβγρφχ,", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓᵦᵧᵨᵩᵪ,");

pub fn raised(text: &str) -> Option<String> {
    translated(text, SUPERSCRIPTS)
}

pub fn lowered(text: &str) -> Option<String> {
    translated(text, SUBSCRIPTS)
}

/// The sign of a root with this index, which is empty for a square root.
pub fn root_sign(index: &str) -> String {
    match index {
        "3" => "∛".into(),
        "4" => "∜".into(),
        index => raised(index).unwrap_or_else(|| format!("[{index}]")) + "√",
    }
}

fn translated(text: &str, (plain, small): (&str, &str)) -> Option<String> {
    text.chars().map(|c| small.chars().nth(plain.chars().position(|known| known == c)?)).collect()
}
