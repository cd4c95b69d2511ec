#include <zkside/base/text.h>

#include <string.h>
#include <xxhash.h>

#define LONGEST_COMPARED 255

static void append_printable(GString *out, gunichar character)
{
    if (character == '\n')
        g_string_append(out, "\\n");
    else if (character == '\r')
        g_string_append(out, "\\r");
    else if (character == '\t')
        g_string_append(out, "\\t");
    else if (g_unichar_isprint(character) && character != 0x2028 && character != 0x2029)
        g_string_append_unichar(out, character);
    else
        g_string_append_printf(out, character < 0x80 ? "\\x%02x" : "\\u%04x", character);
}

char *text_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(character)) {
            append_printable(out, character);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
        }
    }
    return g_string_free(out, false);
}

const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

int text_compare_elements(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_keys(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
    return strcmp(a, b);
}

GTree *text_tree_new(GDestroyNotify free_key, GDestroyNotify free_value)
{
    return g_tree_new_full(compare_keys, NULL, free_key, free_value);
}

void text_replace(char **slot, char *text)
{
    g_free(*slot);
    *slot = text;
}

static bool same_letter(char a, char b)
{
    return g_ascii_tolower(a) == g_ascii_tolower(b);
}

/* Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][LONGEST_COMPARED + 1] = { 0 };
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t best = above[j - 1] + !same_letter(a[i - 1], b[j - 1]);
            best = MIN(best, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = MIN(best, rows[(i - 2) % 3][j - 2] + 1);
            row[j] = best;
        }
    }
    return rows[a_length % 3][b_length];
}

/* SIZE_MAX for words too far apart to be a slip. */
static size_t slip_between(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b);
    size_t longer = MAX(a_length, b_length);
    size_t allowed = CLAMP(longer / 3, 1, 3);
    if (longer > LONGEST_COMPARED || longer - MIN(a_length, b_length) > allowed)
        return SIZE_MAX;
    size_t distance = edit_distance(a, a_length, b, b_length);
    return distance <= allowed ? distance : SIZE_MAX;
}

const char *text_closest(const char *word, const char *const *candidates)
{
    const char *closest = NULL;
    size_t least = SIZE_MAX;
    for (; *candidates; candidates++) {
        size_t slip = slip_between(word, *candidates);
        if (slip < least) {
            least = slip;
            closest = *candidates;
        }
    }
    return closest;
}

bool text_is_similar(const char *a, const char *b)
{
    return slip_between(a, b) != SIZE_MAX;
}

uint64_t text_hash(const void *bytes, size_t length, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, length, seed);
}

Index index_from_hash(uint64_t hash)
{
    Index index = { 0 };
    for (size_t i = sizeof index.text - 1; i-- > 0; hash >>= 4)
        index.text[i] = "0123456789abcdef"[hash & 15];
    return index;
}

Index index_from_bytes(const void *bytes, size_t length)
{
    return index_from_hash(text_hash(bytes, length, 0));
}
