// Lets the Python tests drive the hub client: hub-driver NAME REVISION [weights] prints the
// snapshot's folder.

#include "compiler/hub/Hub.h"

#include "llvm/Support/raw_ostream.h"

int main(int argc, char **argv) {
  llvm::ExitOnError exitOnError;
  if (argc < 3)
    return 2;
  diecast::hub::Snapshot snapshot = exitOnError(diecast::hub::fetchConfiguration(argv[1], argv[2]));
  if (argc > 3)
    exitOnError(diecast::hub::fetchWeights(snapshot));
  llvm::outs() << snapshot.folder;
  return 0;
}
