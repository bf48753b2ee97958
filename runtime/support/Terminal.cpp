// libedit does the editing. This adds bracketed paste, and keeps the terminal's modes across
// answers and signals.
#include "runtime/support/Terminal.h"

#include <atomic>
#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <histedit.h>
#include <termios.h>
#include <unistd.h>

namespace diecast {
namespace {

// In static storage, where a signal handler can reach them.
termios usualModes;
std::atomic<int> screen = -1;

/// The terminal then sends what is pasted between two marks.
void markPastes(bool isOn) {
  std::string_view code = isOn ? "\033[?2004h" : "\033[?2004l";
  std::ignore = write(screen, code.data(), code.size());
}

/// Ctrl-Z hands the terminal to the shell until the program is continued.
void suspend(int) {
  int cause = errno;
  termios modes;
  tcgetattr(STDIN_FILENO, &modes);
  Terminal::restore();
  std::raise(SIGSTOP);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  markPastes(true);
  errno = cause;
}

unsigned char insertPaste(EditLine *line, wint_t) {
  constexpr std::wstring_view endMark = L"\033[201~";
  std::wstring text;
  for (wchar_t key = 0, before = 0; !text.ends_with(endMark); before = key) {
    if (el_wgetc(line, &key) != 1)
      return CC_EOF;
    // Lines may end in any way, and libedit has the terminal swap the two characters.
    bool endsLine = key == L'\n' || key == L'\r';
    if (key != 0 && !(before == L'\n' && key == L'\r'))
      text += endsLine ? L'\n' : key;
  }
  text.resize(text.size() - endMark.size());
  el_winsertstr(line, text.c_str());
  return CC_REFRESH;
}

unsigned char insertNewline(EditLine *line, wint_t) {
  el_winsertstr(line, L"\n");
  return CC_REFRESH;
}

std::string inUtf8(const std::wstring &text) {
  std::string bytes(std::wcstombs(nullptr, text.c_str(), 0), '\0');
  std::wcstombs(bytes.data(), text.c_str(), bytes.size());
  return bytes;
}

} // namespace

struct Terminal::Editor {
  /// Messages are UTF-8, whatever the user's locale says.
  locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t usualLocale = uselocale(utf8);
  FILE *output = fdopen(screen, "w");
  EditLine *line = el_init("diecast", stdin, output, output);
  HistoryW *history = history_winit();
};

Terminal::Terminal() {
  tcgetattr(STDIN_FILENO, &usualModes);
  // What is typed belongs on the terminal, even if the notes go to a file.
  screen = dup(isatty(STDERR_FILENO) != 0 ? STDERR_FILENO : STDIN_FILENO);
  editor = std::make_unique<Editor>();
  EditLine *line = editor->line;
  HistEventW event;
  history_w(editor->history, &event, H_SETSIZE, 1000);
  el_wset(line, EL_HIST, history_w, editor->history);
  el_wset(line, EL_PROMPT, +[](EditLine *) { return L"> "; });
  el_wset(line, EL_EDITOR, L"emacs");
  el_wset(line, EL_SETTY, L"-x", L"-icanon", L"-echo", nullptr);
  el_wset(line, EL_ADDFN, L"paste", L"", insertPaste);
  el_wset(line, EL_ADDFN, L"break-line", L"", insertNewline);
  constexpr std::pair<const wchar_t *, const wchar_t *> bindings[] = {
      {L"\\e[200~", L"paste"},
      {L"\\e\\n", L"break-line"},
      {L"\\e\\r", L"break-line"},
      {L"^W", L"ed-delete-prev-word"},
      {L"^R", L"em-inc-search-prev"},
      {L"^I", L"ed-insert"},
      {L"\\e[1;5D", L"ed-prev-word"},
      {L"\\e[1;5C", L"em-next-word"},
      {L"\\e[1~", L"ed-move-to-beg"},
      {L"\\e[4~", L"ed-move-to-end"},
      {L"\\e[3~", L"ed-delete-next-char"}};
  for (auto [keys, action] : bindings)
    el_wset(line, EL_BIND, keys, action, nullptr);
  el_wset(line, EL_PREP_TERM, 1);
  markPastes(true);
  if (std::signal(SIGTSTP, suspend) == SIG_IGN)
    std::signal(SIGTSTP, SIG_IGN);
}

Terminal::~Terminal() {
  if (std::signal(SIGTSTP, SIG_DFL) == SIG_IGN)
    std::signal(SIGTSTP, SIG_IGN);
  el_end(editor->line);
  history_wend(editor->history);
  restore();
  screen = -1;
  std::fclose(editor->output);
  uselocale(editor->usualLocale);
  if (editor->utf8)
    freelocale(editor->utf8);
}

void Terminal::restore() {
  if (screen < 0)
    return;
  markPastes(false);
  tcsetattr(STDIN_FILENO, TCSANOW, &usualModes);
}

std::optional<LineReader::Line> Terminal::next() {
  std::wstring text;
  while (text.find_first_not_of(L" \t\r\n") == std::wstring::npos) {
    el_resize(editor->line);
    int count = 0;
    const wchar_t *typed = el_wgets(editor->line, &count);
    if (!typed)
      return std::nullopt;
    text.assign(typed, count);
  }
  text.resize(text.find_last_not_of(L'\n') + 1);
  HistEventW event;
  history_w(editor->history, &event, H_ENTER, text.c_str());
  std::string message = inUtf8(text);
  return message.size() > largestLineBytes ? refuseLongLine() : LineReader::Line(message);
}

} // namespace diecast
