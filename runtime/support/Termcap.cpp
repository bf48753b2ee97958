// The termcap calls of libedit, answered for an ANSI terminal. An artifact runs where there may be
// neither ncurses nor its database.
#include <cstdio>
#include <string_view>
#include <utility>

extern "C" {

int tgetent(char *, const char *) { return 1; }

/// A line wraps, and only at the character after its last column.
int tgetflag(const char *name) {
  return std::string_view(name) == "am" || std::string_view(name) == "xn";
}

/// These count only if the terminal does not say its size.
int tgetnum(const char *name) { return std::string_view(name) == "co" ? 80 : 24; }

const char *tgetstr(const char *name, char **) {
  static constexpr std::pair<std::string_view, const char *> codes[] = {
      {"bl", "\a"},       {"cd", "\033[J"},   {"ce", "\033[K"},   {"cl", "\033[H\033[2J"},
      {"up", "\033[A"},   {"UP", "\033[%dA"}, {"RI", "\033[%dC"}, {"LE", "\033[%dD"},
      {"DC", "\033[%dP"}, {"IC", "\033[%d@"}};
  for (auto [key, code] : codes)
    if (key == name)
      return code;
  return nullptr;
}

const char *tgoto(const char *code, int, int count) {
  static char filled[32];
  std::snprintf(filled, sizeof filled, code, count);
  return filled;
}

int tputs(const char *code, int, int (*put)(int)) {
  for (char byte : std::string_view(code))
    put(byte);
  return 0;
}
}
