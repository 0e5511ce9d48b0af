// A level for the plugin, built in one piece as Unreal builds a module: prints a climber's actions.
#include <iostream>

#include "MonsterAIController.cpp"
#include "MonsterDirector.cpp"

int main(int, char** Arguments) {
  AMonsterAIController Monster;
  Monster.Species = TEXT("climber");
  Monster.bSuitsThePlayer = false;
  FString Said;
  auto* Director = Monster.GetGameInstance()->GetSubsystem<UMonsterDirector>();
  Director->bIsRecording = true;
  Director->bAnySigner = Arguments[3] == std::string("any");
  if (!Director->Load(Monster.Species, UTF8_TO_TCHAR(Arguments[1]), UTF8_TO_TCHAR(Arguments[2]), Said)) {
    std::cout << TCHAR_TO_UTF8(*Said) << '\n';
    return 0;
  }
  for (int Tick = 0; Tick < 3; ++Tick) {
    Monster.GetNextAction({0, 0, 0.5f}, {}, {true, true, Tick != 1, true, true, true}, Said);
    std::cout << TCHAR_TO_UTF8(*Said) << '\n';
  }
  Monster.EndFight(EMonsterOutcome::Won, 5);
  Director->RecordFight(Monster.Species, false);
  static_cast<AAIController&>(Monster).EndPlay(EEndPlayReason::Destroyed);
  return Director->Player.Fights == 1 ? 0 : 1;
}
